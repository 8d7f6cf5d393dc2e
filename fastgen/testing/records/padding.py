"""The records of the ops that pack tokens and unpack hidden states."""

from collections.abc import Iterator

import numpy as np

from fastgen.testing.compare import Array, Values
from fastgen.testing.draw import Draw, f32, i32, i64
from fastgen.testing.record import Edge, Given, Refused
from fastgen.testing.records.fastdeploy_op import (
    INT32_EXTREMES,
    fastdeploy_record,
    lengths,
    spare_rows,
)


def _starts(counts: Array) -> Array:
    return i32(np.append(0, np.cumsum(counts)))


def _get_padding_offset(a: Given) -> Values:
    rows, width, counts = len(a.seq_len), a.input_ids.shape[1], a.seq_len.astype(np.int64)
    fits = ((counts >= 0) & (counts <= width)).all() and counts.sum() == a.token_num
    if not fits or (a.cum_offsets[:rows] != np.cumsum(width - counts)).any():
        raise Refused
    padding = _starts(width - counts)[:-1]
    return {
        "x_remove_padding": a.input_ids[:rows][np.arange(width) < counts[:, None]],
        "cum_offsets_out": padding,
        "padding_offset": padding.repeat(counts),
        "cu_seqlens_q": _starts(counts),
        "cu_seqlens_k": _starts(counts),
    }


def _padded(input_ids: Array, counts: Array) -> Values:
    return {
        "input_ids": input_ids,
        "cum_offsets": i32(np.cumsum(input_ids.shape[1] - counts)),
        "token_num": i64([counts.sum()]),
        "seq_len": counts,
    }


def _generate_padding_offset(draw: Draw) -> Values:
    width = draw.size(40 if draw.index == 7 else 1100)
    rows = draw.rows(width)
    counts = draw.sprinkle(lengths(draw, width, rows), [1, width], 0.3)
    if rows and draw.chance(0.1):  # the sums agree, but a length is impossible
        counts[draw.integer(0, rows - 1)] = draw.pick((-1, width + 1))
    arguments = _padded(draw.integers(0, 2**40, (spare_rows(draw, rows), width)), counts)
    if rows and draw.chance(0.2):
        spoiled = arguments[draw.pick(("cum_offsets", "token_num", "seq_len"))]
        spoiled[draw.integer(0, len(spoiled) - 1)] += draw.pick((-1, 1, 2**30))
    total = arguments["token_num"]
    return arguments | {"token_num": draw.pick((total, total.reshape(()), int(total[0])))}


def _example_padding_offset() -> Values:
    return _padded(np.arange(15).reshape(3, 5), i32([2, 0, 3]))


def _edges_padding_offset() -> Iterator[Edge]:
    known = {"cum_offsets_out": [0, 3, 8], "padding_offset": [0, 0, 8, 8, 8]}
    yield Edge("an empty row", _example_padding_offset(), known | {"cu_seqlens_q": [0, 2, 2, 5]})
    yield Edge("no tokens", _padded(i64([[1, 2]]), i32([0])), {"x_remove_padding": []})


def _rebuild_padding(a: Given) -> Values:
    slots = len(a.cu_seqlens_q) - 1
    places = [(slot, 0) for slot in range(slots)]
    if a.output_padding_offset is not None:
        offsets = enumerate(a.output_padding_offset.tolist())
        places = [divmod(row + offset, a.max_input_length) for row, offset in offsets]
    out = np.zeros((len(places), a.tmp_out.shape[1]), a.tmp_out.dtype)
    for row, (slot, token) in enumerate(places):
        if not 0 <= slot < slots or a.seq_len_this_time[slot] == 0:
            continue
        encoder = int(a.seq_lens_encoder[slot])
        source = int(a.cu_seqlens_q[slot]) + max(encoder - 1, 0) + token
        if (encoder or a.seq_lens_decoder[slot]) and 0 <= source < len(a.tmp_out):
            out[row] = a.tmp_out[source]
    return {"out": out}


def _generate_rebuild(draw: Draw) -> Values:
    size, width = draw.size(9 if draw.index == 7 else 1100), draw.size(6)
    rows = draw.rows(size * width)
    slots = spare_rows(draw, rows)
    counts = lengths(draw, width, slots)
    encoder = counts * draw.flags(0.4, slots)
    results = np.where(encoder > 0, 1, counts)[:rows]
    offsets = i32(np.arange(rows) * width - _starts(results)[:-1]).repeat(results)
    wild = draw.pick((0, 0, 0.1))
    return {
        "tmp_out": draw.normal((counts[:rows].sum(), size), draw.dtype()),
        "cu_seqlens_q": draw.sprinkle(_starts(counts[:rows]), INT32_EXTREMES, wild),
        "seq_len_this_time": counts,
        "seq_lens_decoder": lengths(draw, 9, slots),
        "seq_lens_encoder": draw.sprinkle(encoder, [*INT32_EXTREMES, width + 1], wild),
        "output_padding_offset": draw.pick((None, draw.sprinkle(offsets, INT32_EXTREMES, wild))),
        "max_input_length": width,
    }


def _example_rebuild() -> Values:
    """A prompt of two tokens, an idle slot, and a decoding slot with a draft token."""
    return {
        "tmp_out": f32([[1], [2], [3], [4]]),
        "cu_seqlens_q": i32([0, 2, 2, 4]),
        "seq_len_this_time": i32([2, 0, 2]),
        "seq_lens_decoder": i32([0, 0, 7]),
        "seq_lens_encoder": i32([2, 0, 0]),
        "output_padding_offset": i32([0, 9, 9]),
        "max_input_length": 5,
    }


def _edges_rebuild() -> Iterator[Edge]:
    yield Edge("a row per draft token", _example_rebuild(), {"out": [[2], [3], [4]]})
    plain = _example_rebuild() | {"output_padding_offset": None}
    yield Edge("a row per slot", plain, {"out": [[2], [0], [3]]})


RECORDS = (
    fastdeploy_record(
        "get_padding_offset",
        _get_padding_offset,
        _generate_padding_offset,
        _example_padding_offset,
        outputs=(
            *("x_remove_padding", "cum_offsets_out", "padding_offset"),
            *("cu_seqlens_q", "cu_seqlens_k"),
        ),
        edges=_edges_padding_offset,
        errors=(
            {"token_num": i64([4])},
            {"token_num": 2**62},
            {"token_num": -1},
            {"cum_offsets": i32([3, 8, 11])},
        ),
    ),
    fastdeploy_record(
        "rebuild_padding",
        _rebuild_padding,
        _generate_rebuild,
        _example_rebuild,
        outputs=("out",),
        edges=_edges_rebuild,
        errors=({"max_input_length": 0}, {"cu_seqlens_q": i32([])}),
        free_length=("tmp_out", "cu_seqlens_q", "output_padding_offset"),
    ),
)
