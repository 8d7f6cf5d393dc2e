"""`sample` and `process_logits` to the bit, by sorting each row."""

from typing import Any

import numpy as np

from fastgen.ops import Status
from fastgen.testing.compare import Array, Values
from fastgen.testing.record import Given
from fastgen.testing.reference.arithmetic import F, exponent, ln, noise_key, race, to_float, weight
from fastgen.testing.reference.rows import Row, is_greedy, penalised_logits, read_row


def sample(given: Given) -> Values:
    rows, count = len(given.logits), getattr(given, "top_logprobs", 0)
    tokens, status = np.full(rows, -1, np.int64), np.zeros(rows, np.int32)
    logprobs = np.full(rows, np.nan, F) if getattr(given, "logprobs", False) else None
    top_ids, top_logprobs = np.full((rows, count), -1, np.int64), np.full((rows, count), np.nan, F)
    for index in range(rows):
        status[index], row, x = _prepare(given, index)
        if status[index] != Status.OK:
            continue
        tokens[index] = race(*kept_weights(row, x), noise_key(row.seed, row.position))
        if logprobs is not None or count:
            own = _log_probabilities(row.logits)
            if logprobs is not None:
                logprobs[index] = own[tokens[index]]
            best = ranked(row.logits)[:count] if count else np.zeros(0, np.int64)
            top_logprobs[index] = -np.inf
            top_ids[index, : len(best)], top_logprobs[index, : len(best)] = best, own[best]
    return {
        "status": status,
        "tokens": tokens,
        "logprobs": logprobs,
        "top_ids": top_ids if count else None,
        "top_logprobs": top_logprobs if count else None,
    }


def process_logits(given: Given) -> Values:
    processed = np.full(given.logits.shape, -np.inf, F)
    status = np.zeros(len(processed), np.int32)
    for index in range(len(processed)):
        status[index], row, x = _prepare(given, index)
        if status[index] != Status.OK:
            continue
        kept, _ = kept_weights(row, x)
        top, temperature = x.max(), row.temperature or F(1)
        if top == np.inf:
            x = np.where(x == top, top, F(-np.inf))
        elif np.isinf(top / temperature):
            x = x - top
        processed[index, kept] = x[kept] / temperature
    return {"status": status, "processed": processed}


def _prepare(given: Given, index: int) -> tuple[Status, Any, Any]:
    row = read_row(vars(given), index)
    if row is None:
        return Status.BAD_SETTING, None, None
    x = penalised_logits(row)
    if np.isnan(row.logits).any() or np.isnan(x).any():
        return Status.NAN, row, x
    return Status.NO_TOKEN if x.max() == -np.inf else Status.OK, row, x


def ranked(values: Array) -> Array:
    """Ids from the largest value down, the lower id first among equals."""
    return np.argsort(-values, kind="stable")


def _log_probabilities(logits: Array) -> Array:
    d, t = exponent(logits, F(1))
    return np.asarray(d - ln(to_float(weight(t).sum()) / F(2**31)))


def kept_weights(row: Row, x: Array) -> tuple[Array, Array]:
    """Steps 3 to 5: the ids that the filters keep, and their weights."""
    if is_greedy(row):
        return np.argmax(x, keepdims=True), np.array([2**31])
    _, t = exponent(x, row.temperature)
    w = weight(t)

    def total() -> Any:
        return to_float(w[kept].sum())

    def mean() -> Any:
        terms = w[kept].astype(F) * -t[kept] + F(0.5)
        return to_float(terms.astype(np.int64).sum()) / total()

    def prefix(order: Array, share: Any) -> Array:
        sums = np.cumsum(w[order])
        target = min(max(int(total() * share), 1), int(sums[-1]))
        return order[: np.searchsorted(sums, target) + 1]

    def at_least(*floors: Any) -> Array:
        return np.asarray(kept[w[kept] >= min(map(float, floors))])

    kept = ranked(x) if row.top_k > 0 or row.top_p < 1 else np.arange(len(x))
    if row.top_k > 0:
        kept = kept[: row.top_k]
    if row.top_p < 1:
        kept = prefix(kept, row.top_p)
    if row.min_p:
        kept = at_least(row.min_p * F(2**31))
    if row.typical_p < 1:
        kept = prefix(kept[np.lexsort((kept, np.abs(t[kept] + mean())))], row.typical_p)
    if row.epsilon_cutoff:
        kept = at_least(row.epsilon_cutoff * total(), w[kept].max())
    if row.eta_cutoff:
        by_entropy = ln(max(row.eta_cutoff, F(1e-30))) * F(0.72134751) - mean()
        floor = weight(np.asarray(max(by_entropy, F(-33))))
        kept = at_least(row.eta_cutoff * total(), w[kept].max(), floor)
    return kept, w[kept]
