"""The files that the commands read and write. Nothing here loads a model."""
