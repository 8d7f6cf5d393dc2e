"""Penalties on logits."""

from fastgen.ops._array_libraries import Array
from fastgen.ops._dispatch import Op

_get_token_penalty = Op("get_token_penalty")


def get_token_penalty(pre_ids: Array, logits: Array, penalty_scores: Array) -> Array:
    """Return a copy of `logits` with the repetition penalty applied.

    A token in the row's `pre_ids` is penalised once: a negative logit is multiplied by the row's
    penalty, and any other is divided by it. Ids outside the vocabulary are skipped.

    Args:
        pre_ids: int64 [B, H].
        logits: float32, float16 or bfloat16 [B, V].
        penalty_scores: [B], of the dtype of `logits`. Any value is accepted.
    """
    return _get_token_penalty(pre_ids=pre_ids, logits=logits, penalty_scores=penalty_scores)[0]
