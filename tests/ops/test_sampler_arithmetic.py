"""The sampler's documented arithmetic is sound. The suite ties every kernel to it, bit for bit."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from fastgen.testing.draw import MAX_VOCAB
from fastgen.testing.records import sampler_edges
from fastgen.testing.reference import arithmetic, ideal

DRAWS = 1 << 18
UNLIKELY = 1e-6  # all inputs are fixed, so a test that passes once always does


def chances_of(weights):
    """Each token's chance of winning the race, allowing for the noise having only 31 bits.

    With bits r, a light token wins with chance exp(-(r + 0.5) * a); this is the mean over r.
    """
    chances = np.zeros(len(weights))
    a = weights.sum() / weights[weights > 0] * 2.0**-31
    chances[weights > 0] = 2.0**-31 / (2 * np.sinh(a / 2))
    heavy = weights > 2**20
    chances[heavy] *= (1 - chances[~heavy].sum()) / (chances[heavy].sum() or 1)
    return chances


def total_variation(logits, temperature=1.0):
    logits, temperature = logits.astype(np.float32), np.float32(temperature)
    weights = arithmetic.weight(arithmetic.exponent(logits, temperature)[1])
    wanted = np.exp(ideal.log_softmax(logits.astype(np.float64) / temperature))
    return np.abs(chances_of(weights) - wanted).sum() / 2


@pytest.mark.parametrize("tail_weight", [0.1, 0.499, 0.501, 1.499, 1.501, 2.499, 1000.5])
def test_total_variation_when_every_weight_rounds_the_same_way(tail_weight):
    logits = np.full(MAX_VOCAB, np.log(tail_weight * 2.0**-31))
    logits[0] = 0
    assert total_variation(logits) < 1e-4


@pytest.mark.parametrize("temperature", [0.3, 1.0, 1.7])
@pytest.mark.parametrize("spread", [0.1, 2, 5])
def test_total_variation_of_ordinary_rows(spread, temperature):
    logits = np.random.default_rng(0).standard_normal(MAX_VOCAB) * spread + 20
    assert total_variation(logits, temperature) < 1e-4


def test_noise_is_exponential_and_never_zero_or_infinite():
    bits = np.concatenate([np.arange(0, 2**31, 4099), np.arange(99), 2**31 - 1 - np.arange(99)])
    wanted = -np.log1p(-(bits + 0.5) * 2.0**-31)
    np.testing.assert_allclose(arithmetic.noise(bits), wanted, rtol=1e-6)


def test_the_extreme_seeds_give_the_extreme_noise():
    def bits(seed, token):
        return arithmetic.random_bits(arithmetic.noise_key(seed, 0), np.array([token]))[0]

    assert bits(sampler_edges.SMALLEST_NOISE_SEED, 1) == 0
    assert bits(sampler_edges.LARGEST_NOISE_SEED, 0) == 2**31 - 1


@pytest.mark.parametrize(("token", "seed"), sampler_edges.TIED_NOISE_SEEDS.items())
def test_the_tied_seeds_give_equal_noise(token, seed):
    bits = arithmetic.random_bits(arithmetic.noise_key(seed, 0), np.array([0, token]))
    first, second = arithmetic.noise(bits)
    assert first == second


def test_the_manuals_code_is_the_references():
    page = (Path(__file__).parents[2] / "docs/sampler.md").read_text()
    code = re.search(r"```python\n(def weight.*?)```", page, re.DOTALL)[1]
    constants = set(re.findall(r"0x[0-9A-F]+|\d\.\d{4,}", code))
    assert len(constants) > 15
    assert constants <= set(re.findall(r"[\w.]+", Path(arithmetic.__file__).read_text()))


def bits_at(seed, position, token):
    return arithmetic.random_bits(arithmetic.noise_key(seed, position), token)


def assert_uniform(values, bins):
    assert stats.chisquare(np.bincount(values, minlength=bins)).pvalue > UNLIKELY


def sweep(varied):
    counters = {"seed": 42, "position": 3, "token": 17} | {varied: np.arange(DRAWS)}
    return {name: np.array(value, np.uint64, ndmin=1) for name, value in counters.items()}


@pytest.mark.parametrize("varied", ["seed", "position", "token"])
def test_bits_are_uniform(varied):
    bits = bits_at(**sweep(varied))
    for shift in (0, 10, 21):
        assert_uniform(bits >> shift & 1023, 1024)


@pytest.mark.parametrize("step", [1, 2, 4, 256, 65_536])
@pytest.mark.parametrize("moved", ["seed", "position", "token"])
@pytest.mark.parametrize("varied", ["seed", "position", "token"])
def test_neighbours_are_independent(varied, moved, step):
    here = sweep(varied)
    if varied == moved:  # no counter may be in two pairs
        here[varied] = here[varied] // step * 2 * step + here[varied] % step
    first, second = bits_at(**here), bits_at(**here | {moved: here[moved] + step})
    assert_uniform(first >> 26 << 5 | second >> 26, 1024)
    assert_uniform((first - second) % 2**31 >> 21, 1024)
    assert_uniform((first ^ second) >> 21, 1024)


def test_seeds_and_positions_do_not_stand_in_for_each_other():
    seeds, positions = np.divmod(np.arange(DRAWS, dtype=np.uint64), np.uint64(512))
    assert len(np.unique(arithmetic.noise_key(seeds, positions))) == DRAWS


@pytest.mark.parametrize("varied", ["seed", "position"])
def test_equal_tokens_win_equally_often(varied):
    counters = {name: value[:16_384, None] for name, value in sweep(varied).items()}
    winners = bits_at(**counters | {"token": np.arange(128)}).argmin(axis=1)
    assert_uniform(winners, 128)
    assert_uniform(winners[::2] % 16 * 16 + winners[1::2] % 16, 256)
