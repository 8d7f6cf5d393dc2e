"""The simulator fails each kernel of faulty_kernels.xpu, and passes its corrected twin."""

import ctypes

import pytest

from fastgen import _native

RACE = "two cores use shared memory with no fence and barrier"
FAULTS = {
    "direct_read": "a direct access to global memory",
    "direct_write": "a direct access to global memory",
    "local_overflow": "local memory overflows",
    "local_overflow_by_calls": "local memory overflows",
    "local_index": "an index outside its array",
    "long_copy": "33 bytes that does not lie within its local buffer",
    "shared_overflow": "shared memory overflows: 262148 of 262144 bytes",
    "shared_index": "an index outside its array",
    "misaligned_vector": "a misaligned vector access",
    "unfenced_vector": "no fence between a write and a vector access",
    "early_read": "a read before an asynchronous copy's fence",
    "early_reuse": "a write before an asynchronous copy's fence",
    "early_return": "a return before an asynchronous copy's fence",
    "unfenced_copy": "no fence between a write and a copy",
    "empty_copy": "a copy of 0 bytes",
    "copy_past_tensor": "global memory outside the op's tensors",
    "two_writers": "global memory that another core wrote",
    "unwritten_shared": "a read of shared memory before any write",
    "barrier_without_fence": RACE,
    "overwritten_shared": RACE,
    "missed_barrier": "core 5: a return while others wait at a barrier",
}


@pytest.fixture(scope="module")
def run():
    function = ctypes.CDLL(_native.DIRECTORY / "libfastgen_xpu_simulator.so").run_faulty_kernel
    function.restype = ctypes.c_char_p
    return lambda name, faulty: function(name.encode(), faulty).decode()


@pytest.mark.parametrize("kernel", FAULTS)
def test_fault_is_caught(run, kernel):
    for _ in range(2):  # launches run the cores forwards and backwards in turn
        complaint = run(kernel, faulty=True)
        assert kernel in complaint
        assert FAULTS[kernel] in complaint
    for _ in range(2):
        assert run(kernel, faulty=False) == ""
