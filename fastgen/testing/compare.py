"""Holds a result against what a reference expects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Values = dict[str, Any]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT_DTYPES = (np.dtype(np.float32), np.dtype(np.float16), BFLOAT16)
ROUNDING = 2.0**-24  # the relative error of one float32 operation


class Mismatch(AssertionError):
    """An op did something other than what its record says."""


@dataclass(frozen=True)
class Close:
    """A float64 value, which the op computes to within `error` and then rounds once to `dtype`."""

    value: Array
    error: Array | float
    dtype: np.dtype[Any] = FLOAT_DTYPES[0]

    @np.errstate(all="ignore")
    def admits(self, got: Array) -> Array:
        info = ml_dtypes.finfo(self.dtype)  # type: ignore[no-untyped-call]
        binade = np.exp2(np.floor(np.log2(np.abs(self.value) + self.error)))
        half_step = np.maximum(binade, float(info.tiny)) * float(info.eps) / 2
        near = np.abs(got.astype(np.float64) - self.value) <= self.error + half_step
        return np.asarray(near & np.isfinite(self.value) | _same(got, self.value.astype(got.dtype)))


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Mismatch(complaint)


def compare(got: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    """Require each expected array exactly, any NaN matching any other, and each `Close` nearly."""
    for name, wanted in expected.items():
        _compare_one(name, got.get(name), wanted)


def _compare_one(name: str, got: Array | None, wanted: Any) -> None:
    if got is None or wanted is None:
        require(got is wanted, f"{name} is {'missing' if got is None else 'given unasked'}")
        return
    if isinstance(wanted, list):
        wanted = np.array(wanted, got.dtype)
    value = wanted.value if isinstance(wanted, Close) else wanted
    if (got.dtype, got.shape) != (wanted.dtype, value.shape):
        raise Mismatch(
            f"{name} is {got.dtype} {list(got.shape)}, expected {wanted.dtype} {list(value.shape)}"
        )
    if value is wanted and got.tobytes() == value.tobytes():
        return
    wrong = ~(wanted.admits(got) if isinstance(wanted, Close) else _same(got, value))
    if wrong.any():
        first = tuple(np.argwhere(wrong)[0].tolist())
        raise Mismatch(
            f"{name}{list(first)} is {got[first].item()!r}, expected {value[first].item()!r} "
            f"({np.count_nonzero(wrong)} of {wrong.size} differ)"
        )


def _same(left: Array, right: Array) -> Array:
    return np.asarray((left == right) | ((left != left) & (right != right)))


def compare_frequencies(drawn: Array, chances: Array) -> None:
    """Require independent draws to fit their chances. A right sampler fails once in 10^9 tries."""
    require(((drawn >= 0) & (drawn < len(chances))).all(), "an id is outside the vocabulary")
    shares = np.bincount(drawn, minlength=len(chances)) / len(drawn)
    # Chernoff's bound on each id's count, summed over the ids and both tails.
    surprise = len(drawn) * (_divergence(shares, chances) + _divergence(1 - shares, 1 - chances))
    worst = int(np.argmax(surprise))
    require(
        surprise[worst] <= np.log(2e9 * len(chances)),
        f"id {worst} came in {shares[worst]:.4f} of {len(drawn)} draws, "
        f"but its chance is {chances[worst]:.4f}",
    )


def _divergence(share: Array, chance: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(share > 0, share * np.log(share / np.maximum(chance, 0)), 0)
