"""The float32 and integer functions of docs/sampler.md, on arrays."""

from typing import Any

import numpy as np

from fastgen.testing.compare import Array

F = np.float32
_UINT64 = 2**64 - 1


def to_float(integer: Any) -> Any:
    """Rounded once; by way of float64 it would be rounded twice."""
    return np.asarray(integer, np.int64).astype(F)


def _polynomial(x: Array, *coefficients: float) -> Array:
    total = np.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + F(coefficient)
    return total


def exponent(logits: Array, temperature: Any) -> tuple[Array, Array]:
    """The doc's `d` and `t`."""
    top = logits.max()
    d = np.where(logits == top, F(0), logits - top)
    return d, np.maximum(d * (F(1.44269502) / min(max(temperature, F(1e-30)), F(1e30))), F(-33))


def weight(t: Array) -> Array:
    n = np.rint(t)
    p = _polynomial(t - n, 0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1)
    return np.asarray(np.ldexp(p, 31 + n.astype(np.int32)) + F(0.5)).astype(np.int64)


def _log_ratio(z: Array) -> Array:
    return np.asarray(_polynomial(z * z, 0.222222224, 0.285714298, 0.400000006, 0.666666687, 2) * z)


def ln(x: Any) -> Array:
    x = np.asarray(x, F)
    e = (x.view(np.int32) - np.int32(0x3F3504F3)) >> np.int32(23)
    m = np.ldexp(x, -e)
    return np.asarray(e.astype(F) * F(0.693147182) + _log_ratio((m - F(1)) / (m + F(1))))


def _scramble(x: Any) -> Any:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _UINT64
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _UINT64
    return x ^ x >> 31


def noise_key(seed: Any, position: Any) -> Any:
    """For Python ints, or arrays of uint64."""
    step = 0x9E3779B97F4A7C15
    return _scramble(_scramble(seed + step & _UINT64) + step * (position + 1) & _UINT64)


def random_bits(key: Any, ids: Array) -> Array:
    """The doc's `r`: 31 bits for each id. `key` is one key, or an array that broadcasts."""
    keys = np.array(key, np.uint64, ndmin=1)
    low, high = keys.astype(np.uint32), (keys >> np.uint64(32)).astype(np.uint32)
    x = ids.astype(np.uint32) * np.uint32(0x9E3779B1) + low
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D) + high
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    return np.asarray((x ^ x >> 16) * np.uint32(0x9E3779B1) >> 1).astype(np.int64)


def noise(bits: Array) -> Array:
    u = (bits.astype(F) + F(0.5)) * F(2**-31)
    rest = ((2**31 - 1 - bits).astype(F) + F(0.5)) * F(2**-31)
    return np.where(bits < 2**29, _log_ratio(u / (F(2) - u)), -ln(rest))


def race(ids: Array, weights: Array, key: int) -> int:
    """The id with the largest weight over noise, and the lowest among equals."""
    scores = weights.astype(F) / noise(random_bits(key, ids))
    return int(ids[scores == scores.max()].min())
