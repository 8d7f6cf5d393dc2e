"""Calls the ops on Paddle tensors, eagerly or in a static graph."""

import re
from typing import TYPE_CHECKING, Any

from fastgen._paddle_build import import_paddle
from fastgen.ops._array_libraries import Array
from fastgen.ops._paddle_library import paddle_library

if TYPE_CHECKING:
    from fastgen.ops._dispatch import Arguments, Op, Outputs

paddle = import_paddle()
_TENSOR_TYPES = (paddle.Tensor, paddle.pir.Value)
_run_custom_op = paddle._C_ops._run_custom_op


class PaddleBinding:
    def __init__(self) -> None:
        paddle_library()

    def run(
        self, op: "Op", arguments: "Arguments", out: "Outputs | None", stream: Any
    ) -> list[Array]:
        if stream is not None:
            raise ValueError(
                f"{op.name}: stream must be None for Paddle tensors, which use Paddle's current "
                f"stream, got {stream!r}"
            )
        call = op.native.paddle_arguments(arguments, out, _TENSOR_TYPES)
        try:
            outputs: list[Array] = _run_custom_op(*call)
        except ValueError as error:
            raise ValueError(_own_message(op.name, str(error))) from None
        return outputs[: op.output_count] if out is None else list(out)

    def fresh_seeds(self, like: Array) -> Array:
        rows = like.shape[0] if like.shape else 1
        if rows < 0:
            rows = paddle.shape(like)[0]
        # Paddle's generator gives 31 bits at a time.
        halves = paddle.randint(0, 2**31 - 1, [2, rows], dtype="int64")
        seeds = halves[0] * 2**31 + halves[1]
        return seeds.to(like.place) if paddle.in_dynamic_mode() else seeds


def _own_message(op_name: str, text: str) -> str:
    """Without the error class, source position and call stack that Paddle adds."""
    found = re.search(rf"\(InvalidArgument\) ({op_name}: .*?)\s*\(at [^()]*\)", text, re.DOTALL)
    return found[1] if found else text
