"""The record of paged attention."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgen.testing.compare import ROUNDING, Array, Close, Values
from fastgen.testing.draw import Draw, i32, i64
from fastgen.testing.probe import Probe
from fastgen.testing.record import Edge, Given
from fastgen.testing.records.model_op import model_record, ramp, require_same_bits, wide


def _places(a: Given, slot: int, first: int, last: int) -> tuple[Array, Array] | None:
    """The blocks and offsets of a slot's positions, or None if any is out of range."""
    blocks, _, _, block_size = a.key_cache.shape
    slots, width = a.block_tables.shape
    if not (0 <= slot < slots and 0 <= last < width * block_size):
        return None
    entries, offsets = np.divmod(np.arange(first, last + 1), block_size)
    ids = a.block_tables[slot, entries]
    return (ids, offsets) if ((ids >= 0) & (ids < blocks)).all() else None


def _reference(a: Given) -> Values:
    _, kv_heads, size, _ = a.key_cache.shape
    qkv = a.qkv.astype(np.float32).reshape(len(a.qkv), a.qkv.shape[1] // size, size)
    queries, keys, values = np.split(qkv, [-2 * kv_heads, -kv_heads], axis=1)
    rows = list(enumerate(zip(a.slots.tolist(), a.positions.tolist(), strict=True)))
    for row, (slot, position) in rows:
        if place := _places(a, slot, position, position):
            a.key_cache[place[0], :, :, place[1]] = keys[row]
            a.value_cache[place[0], :, place[1]] = values[row]

    out, error = np.zeros((2, len(qkv), queries.shape[1] * size))
    for row, (slot, position) in rows:
        first = max(0, position - a.window + 1) if a.window else 0
        if place := _places(a, slot, first, position):
            q = wide(queries[row]).reshape(kv_heads, -1, size) * a.scale
            k = wide(a.key_cache[place[0], :, :, place[1]]).transpose(1, 2, 0)
            v = wide(a.value_cache[place[0], :, place[1]]).transpose(1, 0, 2)
            scores = q @ k
            shares = np.exp(scores - scores.max(axis=2, keepdims=True))
            shares /= shares.sum(axis=2, keepdims=True)
            out[row] = (shares @ v).ravel()
            # A score's absolute error is its share's relative error.
            roundings = 32 + 8 * (np.abs(q) @ np.abs(k)).max(axis=2, keepdims=True)
            bound = shares @ np.abs(v) + 1e-6 * np.abs(v).max()
            error[row] = (roundings * ROUNDING * bound).ravel()
    return {"out": Close(out, error, a.qkv.dtype)}


class _Heads:
    """A random head layout, and caches for it."""

    def __init__(self, draw: Draw) -> None:
        self.draw = draw
        self.size = draw.pick((64, 128, draw.size(40), draw.size(256)))
        self.kv_heads, self.group = draw.size(3), draw.pick((1, 1, 2, 3, 4, 5, 7, 8, 9))
        self.width = (self.group + 2) * self.kv_heads * self.size
        self.dtype = draw.dtype()
        self.cache_dtype = self.dtype if draw.chance(0.5) else draw.dtype()
        self.scalars = {
            "scale": draw.pick((1, 1, 0.3, 6)) / float(np.sqrt(self.size)),
            "window": draw.size(70) if draw.chance(0.35) else 0,
        }

    def longest(self, sequences: int, most: int) -> int:
        room = self.draw.limits.elements // (sequences * self.kv_heads * self.size)
        return max(2, min(most, room))

    def empty_cache(self, lengths: Array, block_size: int) -> Values:
        """Scattered blocks for these lengths, and NaN wherever nothing has been stored."""
        needed = -(-lengths // block_size)
        blocks = int(needed.sum()) + 1
        tables = np.full((len(lengths), needed.max() + self.draw.integer(0, 1)), -1, np.int32)
        in_use = np.arange(tables.shape[1]) < needed[:, None]
        tables[in_use] = self.draw.rng.permutation(blocks)[1:]
        shape = (blocks, self.kv_heads, self.size, block_size)
        keys = np.full(shape, np.nan, self.cache_dtype)
        values = keys.transpose(0, 1, 3, 2).copy()
        return {"key_cache": keys, "value_cache": values, "block_tables": tables}


def _block_size(draw: Draw) -> int:
    return draw.pick((16, 16, 32, 64, draw.size(8), draw.size(70)))


def _generate(draw: Draw) -> Values:
    heads, sequences, block_size = _Heads(draw), draw.size(6), _block_size(draw)
    lengths = i64([draw.size(heads.longest(sequences, 1100)) for _ in range(sequences)])
    cache = heads.empty_cache(lengths, block_size)
    tables, places = cache["block_tables"], []
    for slot, length in enumerate(lengths):
        cached = length - (1 if draw.chance(0.4) else draw.size(min(length, 70)))
        entries, offsets = np.divmod(np.arange(cached), block_size)
        keys, values = draw.normal((2, cached, heads.kv_heads, heads.size))
        cache["key_cache"][tables[slot, entries], :, :, offsets] = keys
        cache["value_cache"][tables[slot, entries], :, offsets] = values
        places += [(slot, position) for position in range(cached, length)]
    # Dropping a row would leave NaN for the later ones to read, so only the tail is cut.
    places = places[: draw.rows(heads.width, 0 if draw.index == 1 else len(places))]
    if places and draw.chance(0.4):
        blocks = len(cache["key_cache"])
        draw.sprinkle(tables, [-1, blocks, 2**31 - 1, -(2**31)], 1 / tables.size)
        stray_slot = (draw.pick(draw.outside(sequences)), 0)
        stray_position = (0, draw.pick(draw.outside(tables.shape[1] * block_size)))
        for stray in (stray_slot, stray_position):
            places.insert(draw.integer(0, len(places)), stray)
    rows = i64(places).reshape(-1, 2)
    if draw.chance(0.25):
        draw.rng.shuffle(rows)
    qkv = draw.normal((len(rows), heads.width), heads.dtype)
    return {"qkv": qkv, **cache, "slots": rows[:, 0], "positions": rows[:, 1], **heads.scalars}


def invariance(probe: Probe, draw: Draw) -> None:
    """A sequence's bits do not depend on its chunks, its blocks, its neighbours or the threads."""
    heads = _Heads(draw)
    length = draw.integer(2, heads.longest(2, 200))
    qkv = draw.normal((2, length, heads.width), heads.dtype)

    def run(cuts: list[int], sequences: int, threads: int) -> Array:
        cache = heads.empty_cache(np.full(sequences, length), _block_size(draw))
        parts = []
        for chunk in np.split(np.arange(length), cuts):
            slots, positions = np.arange(sequences).repeat(len(chunk)), np.tile(chunk, sequences)
            rows = {"qkv": qkv[slots, positions], "slots": slots, "positions": positions}
            got = probe.call(rows | cache | heads.scalars, threads)
            cache = {name: got[name] for name in cache}
            parts.append(got["out"][: len(chunk)])
        return np.concatenate(parts)

    whole = run([], 1, 1)
    require_same_bits(run([], 1, 3), whole, "with the block size or the threads")
    cuts = sorted({*draw.integers(1, length - 1, 3).tolist(), max(1, length - 2), length - 1})
    require_same_bits(run(cuts, 2, draw.integer(1, 4)), whole, f"in a batch, cut at {cuts}")


def _example() -> Values:
    return {
        "qkv": ramp(2, 16),
        "key_cache": ramp(3, 1, 4, 2),
        "value_cache": ramp(3, 1, 2, 4),
        "block_tables": i32([[2, 0], [1, -1]]),
        "slots": i64([0, 1]),
        "positions": i64([2, 1]),
        "scale": 0.5,
        "window": 0,
    }


def _edges() -> Iterator[Edge]:
    """Scores whose exponentials fit in float32 only once their maximum is subtracted."""
    rows, size = 40, 16
    for level in (-40, 40):
        values = ramp(rows, size)
        qkv = np.hstack([np.ones_like(values), level + np.cos(values), values])
        cache = np.zeros((3, 1, size, size), np.float32)
        arguments = {"qkv": qkv, "key_cache": cache, "value_cache": cache, "scale": 0.25}
        places = {"slots": np.zeros(rows, np.int64), "positions": np.arange(rows)}
        yield Edge(
            f"scores far {'above' if level > 0 else 'below'} zero",
            _example() | arguments | places | {"block_tables": i32([[2, 0, 1]])},
        )


def _caches(size: int, block_size: int) -> dict[str, Any]:
    keys, values = ramp(3, 1, size, block_size), ramp(3, 1, block_size, size)
    return {"key_cache": keys, "value_cache": values, "qkv": ramp(2, 3 * size)}


RECORDS = (
    model_record(
        "paged_attention",
        _reference,
        _generate,
        _example,
        edges=_edges,
        errors=(
            {"qkv": ramp(2, 8)},
            {"qkv": ramp(2, 15)},
            {"window": -1},
            {"value_cache": ramp(3, 1, 4, 2)},
            {"value_cache": np.zeros((3, 1, 2, 4), np.float16)},
            _caches(257, 2),
            _caches(4, 0),
        ),
        free_length=("block_tables",),
        invariances=(invariance,),
    ),
)
