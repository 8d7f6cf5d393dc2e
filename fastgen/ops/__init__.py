"""Decoding ops.

Each takes Paddle tensors, or the arrays of one other library (NumPy, PyTorch, CuPy), and returns
that kind. The back end follows the arrays' device. Importing this does not import Paddle.
"""

from fastgen.ops._penalties import get_token_penalty
from fastgen.ops._sample import ProcessedLogits, SampleOutput, Status, process_logits, sample
from fastgen.ops._static_graph import leave_unconverted as _leave_unconverted
from fastgen.ops._step import Finish, advance_slots

__all__ = [
    "Finish",
    "ProcessedLogits",
    "SampleOutput",
    "Status",
    "advance_slots",
    "get_token_penalty",
    "process_logits",
    "sample",
]

_leave_unconverted(globals()[name] for name in __all__)
