"""Seeded random sizes and values, weighted toward those where kernels go wrong."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from fastgen.testing.compare import FLOAT_DTYPES, Array
from fastgen.testing.targets.base import Limits

Item = TypeVar("Item")

MAX_ROWS = 4096
MAX_VOCAB = 262_144
INT64 = np.iinfo(np.int64)
_VECTOR_WIDTHS = (4, 8, 16, 32, 64, 128, 256, 512, 1024)
_REAL_VOCABS = (32_000, 49_152, 50_257, 65_536, 128_256, 151_936, MAX_VOCAB - 1)
# A run's first cases, so that even a short run meets each extreme.
_EXTREME_SHAPES = {1: (0, 9), 2: (3, 1), 5: (2, MAX_VOCAB), 7: (MAX_ROWS, 19)}


def i64(values: Any) -> Array:
    return np.array(values, np.int64)


def i32(values: Any) -> Array:
    return np.array(values, np.int32)


def f32(values: Any) -> Array:
    return np.array(values, np.float32)


class Draw:
    """The source of one case. `index` counts an op's random cases, or a property's rounds."""

    def __init__(self, seed: Sequence[int], index: int, limits: Limits) -> None:
        self.rng = np.random.default_rng(seed)
        self.index = index
        self.limits = limits

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return int(self.integers(low, high))

    def integers(self, low: Any, high: Any, shape: Any = None) -> Array:
        return np.asarray(self.rng.integers(low, high, shape, endpoint=True))

    def flags(self, probability: float, shape: Any) -> Array:
        return np.asarray(self.rng.random(shape) < probability)

    def pick(self, items: Sequence[Item]) -> Item:
        return items[self.integer(0, len(items) - 1)]

    def among(self, items: Sequence[Any], shape: Any, dtype: Any) -> Array:
        return np.asarray(np.array(items, dtype)[self.integers(0, len(items) - 1, shape)])

    def dtype(self) -> np.dtype[Any]:
        return self.pick(FLOAT_DTYPES)

    def normal(self, shape: Any, dtype: Any = np.float32, scale: float = 1.0) -> Array:
        return np.asarray(self.rng.standard_normal(shape, np.float32) * scale).astype(dtype)

    def seeds(self, count: int) -> Array:
        return self.sprinkle(self.integers(INT64.min, INT64.max, count), range(-2, 4), 0.3)

    def sprinkle(self, array: Array, values: Sequence[Any], probability: float) -> Array:
        """`array`, with some of its elements overwritten by `values`."""
        where = self.flags(probability, array.shape)
        array[where] = self.among(values, np.count_nonzero(where), array.dtype)
        return array

    def size(self, most: int) -> int:
        """From 1 to `most`: often tiny, or next to a multiple of a vector or tile width."""
        widths = [width for width in _VECTOR_WIDTHS + self.limits.boundaries if width <= most]
        if widths and self.chance(0.6):
            return min(most, self.pick(widths) * self.pick((1, 1, 2, 3)) + self.integer(-1, 1))
        return max(1, int((most + 1) ** self.rng.random()))

    def rows(self, width: int, wanted: int | None = None) -> int:
        """A batch size within the target's limits, for rows of `width` elements."""
        if wanted is None:
            extreme = _EXTREME_SHAPES.get(self.index)
            wanted = extreme[0] if extreme else self.size(300 if self.chance(0.1) else 24)
        return min(wanted, self.limits.rows, max(1, self.limits.elements // max(width, 1)))

    def logits_shape(self) -> tuple[int, int]:
        boundaries = self.limits.boundaries
        if self.index in _EXTREME_SHAPES:
            rows, vocab = _EXTREME_SHAPES[self.index]
        elif boundaries and self.index % 3 == 0:
            turn, which = divmod(self.index // 3, len(boundaries))
            vocab = boundaries[which] + (1, 0, -1)[turn % 3]
            return self.rows(vocab, 3), vocab
        elif self.index % 12 == 11:
            rows, vocab = self.integer(1, 4), self.pick(_REAL_VOCABS)
        elif self.index % 4 == 0:
            rows, vocab = self.integer(1, 8), self.integer(2000, 20_000)
        else:
            vocab = self.size(2100)
            rows = self.rows(vocab)
        vocab = min(vocab, self.limits.elements)
        return self.rows(vocab, rows), vocab

    def ids(self, shape: Any, vocab: int, likely: Array | None = None) -> Array:
        """Token ids with repeats, padding and ids out of range; half of them from `likely`."""
        if likely is None:
            likely = np.append(self.integers(0, vocab - 1, 4), [0, vocab - 1])
        ids = np.where(
            self.flags(0.5, shape),
            self.rng.choice(likely, shape),
            self.integers(0, vocab - 1, shape),
        )
        return self.sprinkle(ids, [-1, -1, *self.outside(vocab)], self.pick((0, 0.05, 0.2)))

    @staticmethod
    def outside(count: int) -> list[int]:
        """Indices outside [0, count), with some that would fit if they were cut to 32 bits."""
        return [-1, -2, count, count, count + 1, 2**31, 2**32, 1 - 2**32, INT64.max, INT64.min]

    def logits(self, rows: int, vocab: int, dtype: Any, nan: bool = True) -> Array:
        """Rows of different shapes: smooth, peaked, tied, sorted, masked, huge and not finite."""
        logits = np.empty((rows, vocab), np.float32)
        for row in logits:
            row[:] = self._logit_row(vocab)
            if self.chance(0.15):
                row[self.flags(self.pick((0.1, 0.9, 0.999, 1)), vocab)] = -np.inf
            if self.chance(0.2):
                spots = [self.pick((0, vocab - 1)), self.integer(0, vocab - 1)]
                special = self.pick((np.inf, np.nan if nan else 0, row.max(), row.max() + 1))
                row[spots[: self.integer(1, 2)]] = special
        with np.errstate(over="ignore"):
            return logits.astype(dtype)

    def _logit_row(self, vocab: int) -> Array:
        row = self.normal(vocab, scale=self.pick((0.01, 1, 1, 2, 3, 3, 8)))
        match self.integer(0, 11):
            case 0 | 1:
                return np.round(row)  # many ties, with both zeros
            case 2:
                return np.full(vocab, row[0])
            case 3:
                return np.sort(row)[:: self.pick((1, -1))]
            case 4:
                row += self.pick((-60, 60, -3e4, 3e4))
            case 5:
                row = np.clip(row, -3, 3) * self.pick((1e-40, 1e-6, 1e4, 1e38))
        return row
