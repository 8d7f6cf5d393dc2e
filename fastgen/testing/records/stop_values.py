"""The records of the ops that write a step's token to the history, and find the rows that end."""

from collections.abc import Iterator

import numpy as np

from fastgen.testing.compare import Values
from fastgen.testing.draw import Draw, i32, i64
from fastgen.testing.record import Edge, Given
from fastgen.testing.records.fastdeploy_op import (
    INT32_EXTREMES,
    fastdeploy_record,
    flags,
    lengths,
    spare_rows,
    without,
)

_GPU_ONLY = ("pre_ids", "step_idx", "stop_seqs", "stop_seqs_len")


def _set_value(a: Given) -> None:
    for row in range(len(a.seq_lens_this_time)):
        encoder, step = int(a.seq_lens_encoder[row]), a.step_idx[row]
        source = max(encoder - 1, 0)
        runs = not a.stop_flags[row] and (encoder or a.seq_lens_decoder[row])
        if runs and 0 <= step < a.pre_ids_all.shape[1] and source < a.input_ids.shape[1]:
            a.pre_ids_all[row, step] = a.input_ids[row, source]


def _generate_set_value(draw: Draw) -> Values:
    history, width = draw.size(40), draw.size(40)
    rows = draw.rows(max(history, width))
    slots = spare_rows(draw, rows)
    return {
        "pre_ids_all": draw.integers(-1, 99, (slots, history)),
        "input_ids": draw.integers(100, 2**40, (slots, width)),
        "seq_lens_this_time": lengths(draw, 9, rows),
        "seq_lens_encoder": draw.sprinkle(lengths(draw, width + 1, slots), INT32_EXTREMES, 0.05),
        "seq_lens_decoder": lengths(draw, 9, slots),
        "step_idx": draw.ids(slots, history),
        "stop_flags": draw.flags(0.2, slots),
    }


def _example_set_value() -> Values:
    return {
        "pre_ids_all": i64([[-1, -1], [4, -1]]),
        "input_ids": i64([[1, 2, 3], [5, 6, 7]]),
        "seq_lens_this_time": i32([3, 1]),
        "seq_lens_encoder": i32([3, 0]),
        "seq_lens_decoder": i32([8, 3]),
        "step_idx": i64([0, 1]),
        "stop_flags": flags(0, 0),
    }


def _set_stop_value(a: Given) -> None:
    gpu = hasattr(a, "pre_ids")
    for row in range(len(a.topk_ids)):
        idle = a.stop_flags[row] and a.seq_lens[row] == 0
        if a.stop_flags[row]:
            a.topk_ids[row] = -1 if idle else a.end_ids[0]
        if not idle:
            a.next_tokens[row] = a.topk_ids[row]
        ends = not a.beam_search and a.topk_ids[row] in a.end_ids
        if ends or (gpu and not idle and _matches_a_stop(a, row)):
            a.stop_flags[row] = True
            if gpu:
                a.topk_ids[row] = a.next_tokens[row] = a.end_ids[0]


def _matches_a_stop(a: Given, row: int) -> bool:
    step, history = int(a.step_idx[row]), a.pre_ids[row].tolist()
    return any(
        0 < n <= len(stop) and n <= step <= len(history) and history[step - n : step] == stop[:n]
        for stop, n in zip(a.stop_seqs[row].tolist(), a.stop_seqs_len[row].tolist(), strict=True)
    )


def _generate_stop_value(draw: Draw) -> Values:
    history, count, width = draw.size(20), draw.size(4), draw.size(5)
    rows = draw.rows(history + count * width)
    slots = spare_rows(draw, rows)
    stop_lengths = i32(draw.integers(0, width + 1, (slots, count)))
    arguments = {
        "topk_ids": draw.sprinkle(draw.integers(0, 9, rows), [2**32 + 1], 0.05),
        "stop_flags": draw.flags(0.3, slots),
        "seq_lens": lengths(draw, 3, slots),
        "end_ids": draw.integers(0, 9, draw.size(4)),
        "next_tokens": draw.integers(50, 99, slots),
        "pre_ids": draw.integers(0, 1, (slots, history)),
        "step_idx": draw.ids(slots, history + 1),
        "stop_seqs": draw.integers(0, 1, (slots, count, width)),
        "stop_seqs_len": draw.sprinkle(stop_lengths, INT32_EXTREMES, 0.1),
        "beam_search": draw.chance(0.3),
    }
    return arguments if draw.index % 3 else without(arguments, *_GPU_ONLY)


def _example_stop_value() -> Values:
    return {
        "topk_ids": i64([6, 6]),
        "stop_flags": flags(0, 0),
        "seq_lens": i32([1, 1]),
        "end_ids": i64([2, 3]),
        "next_tokens": i64([4, 4]),
        "pre_ids": i64([[9, 4, -1], [9, 4, -1]]),
        "step_idx": i64([2, 2]),
        "stop_seqs": i64([[[5, 6, 7], [8, -1, -1]], [[1, 2, 3], [4, -1, -1]]]),
        "stop_seqs_len": i32([[3, 1], [3, 1]]),
        "beam_search": False,
    }


def _edges_stop_value() -> Iterator[Edge]:
    gpu = _example_stop_value()
    yield Edge("each row has its own stops", gpu, {"stop_flags": [0, 1], "topk_ids": [6, 2]})
    ended = gpu | {"topk_ids": i64([3, 3])}
    yield Edge("GPU reports the first end id", ended, {"topk_ids": [2, 2]})
    yield Edge("XPU keeps the end id", without(ended, *_GPU_ONLY), {"topk_ids": [3, 3]})
    idle = gpu | {"stop_flags": flags(1, 1), "seq_lens": i32([1, 0])}
    yield Edge("an idle row matches nothing", idle, {"topk_ids": [2, -1], "next_tokens": [2, 4]})


RECORDS = (
    fastdeploy_record(
        "set_value_by_flags_and_idx",
        _set_value,
        _generate_set_value,
        _example_set_value,
        edges=lambda: [
            Edge("a chunk and a decode", _example_set_value(), {"pre_ids_all": [[3, -1], [4, 5]]})
        ],
        free_length=("seq_lens_this_time",),
    ),
    fastdeploy_record(
        "set_stop_value_multi_ends",
        _set_stop_value,
        _generate_stop_value,
        _example_stop_value,
        edges=_edges_stop_value,
        errors=({"end_ids": i64([])}, {"stop_seqs_len": np.ones((2, 3), np.int32)}),
        free_length=("topk_ids", "end_ids"),
    ),
)
