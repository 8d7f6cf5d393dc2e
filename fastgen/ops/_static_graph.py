"""Lets `paddle.jit.to_static` call the ops as they are, without rewriting their Python."""

import inspect
from collections.abc import Iterable


class _LeaveAsItIs:
    """What `paddle.jit.not_to_static` attaches, which would need Paddle to be imported."""

    def need_transform(self, mode: object) -> bool:
        return False

    def need_capture_control_flow(self) -> bool:
        return False


def leave_unconverted(candidates: Iterable[object]) -> None:
    """Mark the functions among `candidates` as working on both eager and static tensors."""
    for function in filter(inspect.isfunction, candidates):
        setattr(function, "___jit_transform_options___", _LeaveAsItIs())  # noqa: B010
