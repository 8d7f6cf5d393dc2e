"""The sampler's distribution in float64, from the filters' usual definitions."""

import numpy as np

from fastgen.testing.compare import Array
from fastgen.testing.reference.rows import Row, is_greedy, penalised_logits


def log_softmax(logits: Array) -> Array:
    x = logits.astype(np.float64)
    x = np.where(x == x.max(), 0, x - x.max())
    return np.asarray(x - np.log(np.exp(x).sum()))


def chances(row: Row, nudge: float = 1.0) -> Array:
    """Each token's chance. `nudge` scales the filters' settings, to find rows on a boundary."""
    x = penalised_logits(row, np.float64)
    order = np.argsort(-x, kind="stable")
    p = np.exp(log_softmax(x / (float(row.temperature) or 1)))

    def keep(which: Array) -> None:
        kept = p[which]
        p[:] = 0
        p[which] = kept / kept.sum()

    def keep_prefix(ids: Array, share: float) -> None:
        keep(ids[: np.searchsorted(np.cumsum(p[ids]), share * nudge) + 1])

    def keep_from(floor: float) -> None:
        keep(p >= min(floor * nudge, p.max()))

    def entropy() -> float:
        return float(-(p[p > 0] * np.log(p[p > 0])).sum())

    if is_greedy(row) or row.top_k > 0:
        keep(order[: 1 if is_greedy(row) else row.top_k])
    if row.top_p < 1:
        keep_prefix(order, float(row.top_p))
    keep_from(float(row.min_p) * p.max())
    if row.typical_p < 1:
        with np.errstate(divide="ignore"):
            distance = np.abs(-np.log(p) - entropy())
        keep_prefix(np.argsort(distance, kind="stable"), float(row.typical_p))
    keep_from(float(row.epsilon_cutoff))
    eta = float(row.eta_cutoff)
    keep_from(min(eta, np.sqrt(eta) * np.exp(-entropy())))
    return p
