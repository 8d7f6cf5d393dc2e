"""The records of the penalty ops."""

from collections.abc import Iterator

import numpy as np

from fastgen import ops
from fastgen.testing.compare import Array, Values
from fastgen.testing.draw import Draw, f32, i64
from fastgen.testing.record import Edge, Given, Record, positional


def _counts(ids: Array, vocab: int) -> Array:
    return np.bincount(ids[(ids >= 0) & (ids < vocab)], minlength=vocab)


def _repeated(x: Array, seen: Array, penalty: Array) -> Array:
    penalty = penalty.astype(np.float32)
    return np.where(seen, np.where(x < 0, x * penalty, x / penalty), x)


def _once(a: Given) -> Values:
    out = a.logits.copy()
    for row, x in enumerate(a.logits.astype(np.float32)):
        out[row] = _repeated(x, _counts(a.pre_ids[row], len(x)) > 0, a.penalty_scores[row])
    return {"out": out}


def _generate_once(draw: Draw) -> Values:
    rows, vocab = draw.logits_shape()
    dtype, slots = draw.dtype(), rows + draw.pick((0, 0, 2))
    width = draw.size(3000 if rows < 9 else 40) if draw.chance(0.95) else 0
    penalties = draw.sprinkle(draw.rng.uniform(0.5, 2, slots), [0, -1.5, 1, np.inf, np.nan], 0.15)
    return {
        "pre_ids": draw.ids((slots, width), vocab),
        "logits": draw.logits(rows, vocab, dtype),
        "penalty_scores": penalties.astype(dtype).reshape(draw.pick(((slots,), (slots, 1)))),
    }


def _example_once() -> Values:
    return {
        "pre_ids": i64([[0, 1, 1], [2, -1, 0]]),
        "logits": f32([[2, -2, 1], [4, 5, 6]]),
        "penalty_scores": f32([2, 4]),
    }


def _edges_once() -> Iterator[Edge]:
    yield Edge("once, and past padding", _example_once(), {"out": [[1, -4, 1], [1, 5, 1.5]]})
    zero = {"pre_ids": i64([[0, 1, 2, 4]]), "logits": f32([[1, -1, 0, 7]])}
    yield Edge("penalty 0", zero | {"penalty_scores": f32([0])}, {"out": [[np.inf, 0, np.nan, 7]]})


RECORDS = (
    Record(
        "get_token_penalty",
        positional(ops.get_token_penalty),
        _once,
        _generate_once,
        _example_once,
        outputs=("out",),
        edges=_edges_once,
        errors=({"penalty_scores": np.ones(2, np.float16)},),
        free_length=("logits",),
    ),
)
