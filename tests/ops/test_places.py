"""Arrays on different devices are refused. Host memory that is labelled as a GPU's stands in."""

import ctypes

import numpy as np
import pytest

from fastgen.ops import get_token_penalty

CPU, CUDA = 1, 2  # DLPack's device types
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Labelled:
    def __init__(self, array, device_type):
        self._array, self._device_type = array, device_type
        self.shape, self.dtype, self.device = array.shape, array.dtype, "cpu"

    def __array_namespace__(self, **_):
        return np

    def __dlpack_device__(self):
        return self._device_type, 0

    def __dlpack__(self, **_):
        capsule = self._array.__dlpack__()
        # In a DLTensor, the device follows the pointer to the data.
        address = capsule_pointer(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
        ctypes.c_int.from_address(address).value = self._device_type
        return capsule


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ((CUDA, CPU, CPU), "logits must be on gpu:0, as pre_ids is, got cpu"),
        ((CPU, CPU, CUDA), "penalty_scores must be on cpu, as pre_ids is, got gpu:0"),
    ],
)
def test_an_array_on_another_device_is_named(devices, message):
    arrays = np.zeros((1, 2), np.int64), np.ones((1, 3), np.float32), np.ones(1, np.float32)
    with pytest.raises(ValueError, match=message):
        get_token_penalty(*map(Labelled, arrays, devices))
