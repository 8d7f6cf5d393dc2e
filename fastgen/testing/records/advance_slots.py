"""The record of the fused step update."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastgen import ops
from fastgen.ops import Finish
from fastgen.testing.compare import Values
from fastgen.testing.draw import INT64, Draw, f32, i32, i64
from fastgen.testing.record import Edge, Given, Record
from fastgen.testing.reference.rows import ends_with, until_negative


def _call(arguments: Values, out: tuple[Any, ...] | None) -> Sequence[Any]:
    return [ops.advance_slots(**arguments, out=out[0] if out else None)]


def _reference(a: Given) -> Values:
    report = np.zeros((len(a.tokens), 4), np.int64)
    report[:, 0] = -1
    report[:, 2] = getattr(a, "status", 0)
    report[:, 3] = a.logprobs.view(np.uint32) if hasattr(a, "logprobs") else 0
    broken_runs = set()
    for row, slot in enumerate(getattr(a, "slots", np.arange(len(a.tokens))).tolist()):
        if not 0 <= slot < len(a.history):
            report[row, 1] = Finish.ERROR
            continue
        if slot in broken_runs:
            continue
        token, length, drafted = int(a.tokens[row]), int(a.history_len[slot]), False
        if a.finish[slot] == Finish.RUNNING:
            if token >= 0 and 0 <= a.output_len[slot] <= length < a.history.shape[1]:
                drafted = a.history[slot, length] == token
                _append(a, slot, token)
                report[row, 0] = token
            else:
                a.finish[slot] = Finish.ERROR
        report[row, 1] = a.finish[slot]
        if not drafted or a.finish[slot] != Finish.RUNNING:
            broken_runs.add(slot)
    return {"report": report}


def _append(a: Given, slot: int, token: int) -> None:
    def own(name: str, default: Any) -> Any:
        value = getattr(a, name, default)
        return value[slot].tolist() if isinstance(value, np.ndarray) else value

    a.history[slot, a.history_len[slot]] = token
    if hasattr(a, "next_ids"):
        a.next_ids[slot] = token
    a.history_len[slot] += 1
    a.output_len[slot] += 1
    output = a.history[slot, : a.history_len[slot]].tolist()[-a.output_len[slot] :]
    may_end = len(output) > own("min_tokens", 0)
    stops = map(until_negative, own("stop_sequences", []))
    if may_end and token in own("end_ids", []):
        a.finish[slot] = Finish.END_ID
    elif may_end and any(stop and ends_with(output, stop) for stop in stops):
        a.finish[slot] = Finish.STOP_SEQUENCE
    elif len(output) >= own("max_tokens", INT64.max) or a.history_len[slot] == a.history.shape[1]:
        a.finish[slot] = Finish.LENGTH


def _generate(draw: Draw) -> Values:
    width, vocab = draw.size(40), draw.pick((2, 3, 8))
    count = rows = draw.rows(width)
    optional: Values = {}
    if draw.chance(0.6):
        order = draw.sprinkle(draw.rng.permutation(count), draw.outside(count), 0.1)
        optional["slots"] = order.repeat(draw.integers(0, 4, count))[: draw.limits.rows]
        rows = len(optional["slots"])
    lengths = draw.integers(0, width - 1, count)
    choices = {
        "next_ids": draw.integers(50, 99, count),
        "max_tokens": draw.pick((draw.integers(-1, width, count), width // 2, 2**32)),
        "min_tokens": draw.pick((draw.integers(0, width // 2, count), 2)),
        "end_ids": draw.integers(-2, 2 * vocab, (count, draw.integer(0, 3))),
        "stop_sequences": draw.integers(-1, vocab - 1, (count, draw.size(4), draw.size(5))),
        "status": i32(draw.integers(0, 3, rows)),
        "logprobs": draw.sprinkle(draw.normal(rows), [np.nan, -np.inf, -0.0], 0.1),
    }
    optional |= {name: value for name, value in choices.items() if draw.chance(0.6)}
    return {
        "tokens": draw.sprinkle(draw.integers(0, vocab - 1, rows), [-1, INT64.min, 2**32], 0.05),
        "history": draw.integers(0, vocab - 1, (count, width)),
        "output_len": draw.sprinkle(draw.integers(0, lengths), draw.outside(width), 0.04),
        "history_len": draw.sprinkle(lengths, draw.outside(width), 0.04),
        "finish": draw.sprinkle(np.zeros(count, np.int32), [1, 2, 3, 4], 0.1),
    } | optional


def _state(history: list[list[int]], lengths: list[int], **more: Any) -> Values:
    """Running slots that have a prompt of one token."""
    return {
        "history": i64(history),
        "history_len": i64(lengths),
        "output_len": i64(lengths) - 1,
        "finish": np.zeros(len(lengths), np.int32),
        **more,
    }


def _example() -> Values:
    return _state(
        [[1, 2, 3, 4], [5, 6, 7, 8]],
        [1, 2],
        tokens=i64([7, 9, 3]),
        slots=i64([1, 1, 0]),
        next_ids=i64([0, 0]),
        max_tokens=i64([9, 9]),
        min_tokens=i64([0, 1]),
        end_ids=i64([[3, 4], [1, 2]]),
        stop_sequences=i64([[[1, 2]], [[7, 9]]]),
        status=i32([0, 0, 0]),
        logprobs=f32([-1, -2, -3]),
    )


def _edges() -> Iterator[Edge]:
    stops = i64([[[5, 6, 7], [8, -1, -1]], [[1, 2, 3], [4, -1, -1]]])
    yield Edge(
        "each row has its own stop sequences",
        _state([[9] * 4] * 2, [1, 1], tokens=i64([4, 4]), stop_sequences=stops),
        {"finish": [Finish.RUNNING, Finish.STOP_SEQUENCE]},
    )
    yield Edge(
        "a stop sequence does not reach into the prompt",
        _state([[1, 0, 0]], [1], tokens=i64([2]), stop_sequences=i64([[[1, 2]]])),
        {"finish": [Finish.RUNNING]},
    )
    draft = [10, 11, 2, 20, 21, 22]
    run = {"tokens": i64(draft), "slots": i64([0] * 6), "end_ids": i64([[2]]), "max_tokens": 5}
    yield Edge(
        "an end inside an accepted draft",
        _state([[9, *draft, 0]], [1], **run),
        {"finish": [Finish.END_ID], "output_len": [3]},
    )


RECORDS = (
    Record(
        "advance_slots",
        _call,
        _reference,
        _generate,
        _example,
        outputs=("report",),
        edges=_edges,
        errors=({"max_tokens": 1.5}, {"history": None}),
        takes_out=True,
    ),
)
