"""The suite notices each kind of misbehaviour, shown with ops that are wrapped to misbehave."""

import dataclasses
import shlex

import numpy as np
import pytest

from fastgen.testing import RECORDS, Limits, Target, run_suite, select_targets
from fastgen.testing.checks import Plan
from fastgen.testing.compare import BFLOAT16, Close, Mismatch, compare, compare_frequencies
from fastgen.testing.draw import MAX_ROWS, MAX_VOCAB, Draw

OP = "get_token_penalty"
REAL = RECORDS[OP]


def wrong_value(arguments, out):
    (result,) = REAL.call(arguments, out)
    result[:, -1] = 0
    return [result]


def changed_input(arguments, out):
    results = REAL.call(arguments, out)
    arguments["pre_ids"][:] = 0
    return results


def write_past_the_end(arguments, out):
    (result,) = REAL.call(arguments, out)
    whole = result
    while whole.base is not None:
        whole = whole.base
    if whole.size > result.size:  # there are guard bands, so the write is harmless
        whole[(whole.size + result.size) // 2] = 0
    return [result]


def accepts_any_dtype(arguments, out):
    return REAL.call(arguments | {"pre_ids": arguments["pre_ids"].astype(np.int64)}, out)


def writes_before_refusing(arguments, out):
    try:
        return REAL.call(arguments, out)
    except ValueError:
        arguments["logits"][:] = 0
        raise


def vague_error(arguments, out):
    try:
        return REAL.call(arguments, out)
    except ValueError:
        raise ValueError("bad input") from None


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (wrong_value, "out[0, 2] is 0.0, expected 1.0"),
        (changed_input, "pre_ids[0, 1] is 0"),
        (write_past_the_end, "memory after a result or scratch buffer was written"),
        (accepts_any_dtype, "was not refused"),
        (writes_before_refusing, "logits[0, 0] is 0.0"),
        (vague_error, "does not name the op"),
    ],
)
def test_misbehaviour_is_reported_with_a_case_that_reproduces_it(monkeypatch, call, reason):
    monkeypatch.setitem(RECORDS, OP, dataclasses.replace(REAL, call=call))
    targets = select_targets(["cpu-baseline"])
    report = run_suite(targets, [OP], seed=5, cases=3)
    (failure,) = report.failures
    assert reason in failure.reason
    assert "FAILED" in str(report).splitlines()[1]
    assert shlex.split(failure.command)[2:] == [
        *("--backend", "cpu-baseline", "--op", OP),
        *("--seed", "5", "--cases", "3", "--case", failure.case),
    ]
    alone = run_suite(targets, [OP], seed=5, cases=3, case=failure.case)
    assert (alone.failures, alone.passed.total()) == ([failure], 0)


def test_the_table_says_why_a_target_did_not_run():
    class Partial(Target):
        def serves(self, kernel):
            return False

    report = run_suite([Target("absent", unavailable="no driver"), Partial("partial")], [OP])
    assert str(report).splitlines()[1].split() == [OP, "n/a", "n/a"]
    assert "absent is not available (n/a): no driver" in str(report)
    assert "partial does not serve the ops marked n/a" in str(report)


def test_invariance_is_asked_only_of_targets_that_promise_it():
    targets = [Target("loose"), Target("strict", invariant=True)]
    report = run_suite(targets, ["rms_norm"], case="invariance-0")
    assert report.passed == {("rms_norm", "strict"): 1}


def shapes(limits):
    return [Draw([0, index], index, limits).logits_shape() for index in range(36)]


def test_the_quick_tier_meets_each_extreme():
    rows, vocabs = zip(*shapes(Limits()), strict=True)
    assert (min(rows), max(rows), min(vocabs), max(vocabs)) == (0, MAX_ROWS, 1, MAX_VOCAB)


def test_a_slow_target_gets_small_cases_and_its_boundaries():
    rows, vocabs = zip(*shapes(Limits(elements=500, rows=8, boundaries=(4096,))), strict=True)
    assert max(rows) <= 8
    assert {vocab for vocab in vocabs if vocab > 500} == {4095, 4096, 4097}


@pytest.mark.parametrize("op", RECORDS)
def test_case_names_are_unique(op):
    names = [check.name for check in Plan(RECORDS[op], Limits(), 0, 24).checks()]
    assert len(set(names)) == len(names)


def test_close_admits_one_rounding_and_no_more():
    wanted = {"x": Close(np.array([1.003, np.nan, np.inf]), 0.0, BFLOAT16)}
    compare({"x": np.array([1, np.nan, np.inf], BFLOAT16)}, wanted)
    for wrong in ([1.0078125, np.nan, np.inf], [1, 0, np.inf], [1, np.nan, 3e38], [np.nan] * 3):
        with pytest.raises(Mismatch):
            compare({"x": np.array(wrong, BFLOAT16)}, wanted)


def test_frequencies_notice_a_small_bias_and_a_single_stray():
    chances = np.array([0.5, 0.3, 0.2, 0])
    drawn = np.random.default_rng(0).choice(4, 16_384, p=chances)
    compare_frequencies(drawn, chances)
    with pytest.raises(Mismatch, match="id 3"):
        compare_frequencies(np.append(drawn, 3), chances)
    with pytest.raises(Mismatch, match="chance"):
        compare_frequencies(drawn, np.array([0.53, 0.27, 0.2, 0]))
