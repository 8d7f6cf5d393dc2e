"""The records of the model ops that make and read 8-bit and 4-bit weights."""

from collections.abc import Iterator

import numpy as np

from fastgen.testing.compare import BFLOAT16, ROUNDING, Array, Close, Values, require
from fastgen.testing.draw import Draw, f32, i64
from fastgen.testing.probe import Probe
from fastgen.testing.record import Edge, Given
from fastgen.testing.records.model_op import batch_invariance, model_record, ramp, wide
from fastgen.testing.records.packed_weights import linear_arguments, look_up, random_weight

_SIDE = 32  # of a panel and of a group
_NIBBLE_LEVELS = f32([-127, -103, -83, -65, -49, -35, -23, -11, 0, 11, 23, 35, 49, 65, 83, 103])


def _groups(matrix: Array) -> Array:
    """float32 [rows, G, 32], padded with zeros."""
    padded = np.pad(matrix.astype(np.float32), ((0, 0), (0, -matrix.shape[1] % _SIDE)))
    return padded.reshape(len(matrix), padded.shape[1] // _SIDE, _SIDE)


def _inverse(x: Array) -> Array:
    return np.where(np.abs(x) > 1e-35, 1 / x, 0).astype(np.float32)


def _nearest_nibbles(x: Array) -> Array:
    return np.searchsorted((_NIBBLE_LEVELS[1:] + _NIBBLE_LEVELS[:-1]) / 2, x)


def _nibble_scales(groups: Array, peaks: Array) -> Array:
    relative = groups * _inverse(peaks)
    best_scale, best_gain = np.zeros_like(peaks), np.zeros_like(peaks)
    for stretch in f32([1, 0.92, 1.08]):
        levels = _NIBBLE_LEVELS[_nearest_nibbles(relative * (stretch * _NIBBLE_LEVELS[0]))]
        product = np.cumsum(relative * levels, -1)[..., -1:]  # in order, unlike sum
        scale = product * _inverse((levels * levels).sum(-1, keepdims=True))
        best_scale = np.where(scale * product > best_gain, scale, best_scale)
        best_gain = np.fmax(scale * product, best_gain)
    return np.asarray(best_scale * peaks)


def _quantize(weight: Array, bits: int) -> Array:
    groups = _groups(np.pad(weight, ((0, -len(weight) % _SIDE), (0, 0))))
    finite = np.isfinite(groups).all(-1, keepdims=True)
    groups = np.where(finite, groups, 0) + np.float32(0)
    peaks = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1)
    with np.errstate(all="ignore"):
        scales = np.abs(peaks) / np.float32(126.5) if bits == 8 else _nibble_scales(groups, peaks)
        scales = np.where(finite, scales, np.nan).astype(BFLOAT16)
        levels = groups * _inverse(scales.astype(np.float32))
    if bits == 8:
        codes = np.rint(levels).astype(np.int8).view(np.uint8)
    else:
        nibbles = _nearest_nibbles(levels).astype(np.uint8)
        codes = nibbles[..., :16] | nibbles[..., 16:] << 4
    panels, count = len(groups) // _SIDE, groups.shape[1]
    heads = scales.reshape(panels, _SIDE, count).transpose(0, 2, 1).copy().view(np.uint8)
    steps = codes.reshape(panels, _SIDE, count, bits, 4).transpose(0, 2, 3, 1, 4)
    return np.concatenate([heads, steps.reshape(panels, count, bits * 4 * _SIDE)], -1)


def _dequantize(packed: Array) -> Array:
    """float32 [P * 32, G * 32]"""
    panels, count, size = packed.shape
    scales = packed[..., : 2 * _SIDE].copy().view(BFLOAT16).astype(np.float32)
    steps = packed[..., 2 * _SIDE :].reshape(panels, count, size // (4 * _SIDE), _SIDE, 4)
    if steps.shape[2] == 8:
        levels = steps.view(np.int8).astype(np.float32)
    else:
        levels = _NIBBLE_LEVELS[np.concatenate([steps & 15, steps >> 4], 2)]
    weights = levels * scales[:, :, None, :, None]
    return np.reshape(weights.transpose(0, 3, 1, 2, 4), (panels * _SIDE, count * _SIDE))


def _generate_quantize(draw: Draw) -> Values:
    weight = draw.sprinkle(random_weight(draw), [np.nan, np.inf, 0, 6e4], draw.pick((0, 0.002)))
    return {"weight": weight[:0] if draw.index == 1 else weight, "bits": draw.pick((8, 4))}


def _edges_quantize() -> Iterator[Edge]:
    extremes = f32([[0, 0], [1e-40, 0], [1e-30, -1e-31], [3e38, -1e38], [1, -1]])
    for bits in (8, 4):
        yield Edge(f"extreme weights in {bits} bits", {"weight": extremes, "bits": bits})


def _stays_near_the_weights(probe: Probe, draw: Draw) -> None:
    weight = draw.normal((64, 256))
    # Even levels from a group's peak leave 0.0054 and 0.086 of a normal weight's deviation.
    for bits, most in ((8, 0.0058), (4, 0.08)):
        packed = probe.call({"weight": weight, "bits": bits})["out"]
        error = float(np.std(_dequantize(packed) - weight))
        require(error < most, f"{bits} bits leave an error of {error:.4f}")


def _linear(a: Given) -> Values:
    groups = _groups(a.x)
    largest = np.abs(groups).max(-1, keepdims=True)
    levels = np.where(largest > 1e-30, np.rint(groups * (np.float32(127) / largest)), 0)
    x = (wide(levels) * (largest / np.float32(127))).reshape(len(groups), a.weight.shape[1] * _SIDE)
    weight = wide(_dequantize(a.weight)[: a.features])
    added = [wide(getattr(a, name)) for name in ("bias", "residual") if hasattr(a, name)]
    magnitude = np.abs(x) @ np.abs(weight).T + sum(map(np.abs, added))
    error = (6 + 2 * np.sqrt(groups.shape[1])) * ROUNDING * magnitude
    return {"out": Close(x @ weight.T + sum(added), np.nan_to_num(error, posinf=0))}


def _generate_linear(draw: Draw) -> Values:
    return linear_arguments(draw, lambda weight: _quantize(weight, draw.pick((8, 4))))


def _edges_linear() -> Iterator[Edge]:
    signs = f32([[1], [-1]]).repeat(64, 1)
    for bits in (8, 4):
        largest = {"x": signs, "weight": _quantize(signs, bits), "features": 2}
        yield Edge(f"the largest sums of {bits} bits", largest)
    odd = f32([[0, 0], [np.inf, 1], [1e-40, 0], [1, 2]])
    yield Edge("extreme inputs", {"x": odd, "weight": _quantize(ramp(3, 2), 8), "features": 3})


def _example_linear() -> Values:
    added = {"bias": ramp(3), "residual": ramp(2, 3)}
    return {"x": ramp(2, 4), "weight": _quantize(ramp(3, 4), 8), "features": 3, **added}


def _generate_embedding(draw: Draw) -> Values:
    weight = random_weight(draw)
    packed, inputs = _quantize(weight, draw.pick((8, 4))), weight.shape[1]
    rows = draw.rows(inputs)
    residual = {"residual": draw.normal((rows, inputs))} if draw.chance(0.5) else {}
    ids = draw.ids(rows, len(packed) * _SIDE)
    return {"ids": ids, "weight": packed, "inputs": inputs, **residual}


def _example_embedding() -> Values:
    weight = _quantize(ramp(3, 4), 4)
    return {"ids": i64([2, 32, -1]), "weight": weight, "inputs": 4, "residual": ramp(3, 4)}


_NOT_QUANTIZED = ({"weight": np.zeros((1, 1, 64), np.uint8)}, {"weight": _quantize(ramp(3, 40), 8)})

RECORDS = (
    model_record(
        "quantize_weight",
        lambda a: {"out": _quantize(a.weight, a.bits)},
        _generate_quantize,
        lambda: {"weight": ramp(3, 4), "bits": 4},
        edges=_edges_quantize,
        errors=({"bits": 5},),
        free_length=("weight",),
        properties=(_stays_near_the_weights,),
    ),
    model_record(
        "quantized_linear",
        _linear,
        _generate_linear,
        _example_linear,
        edges=_edges_linear,
        errors=({"features": 33}, *_NOT_QUANTIZED),
        invariances=(batch_invariance("out", "x", "residual"),),
    ),
    model_record(
        "quantized_embedding",
        lambda a: look_up(a, _dequantize(a.weight)[:, : a.inputs]),
        _generate_embedding,
        _example_embedding,
        errors=_NOT_QUANTIZED,
        free_length=("weight",),
    ),
)
