"""The parts that models are built from. Private: they change with the kernels."""
