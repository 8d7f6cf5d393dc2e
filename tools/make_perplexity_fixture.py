"""Writes tests/fixtures/perplexity.json: what transformers gives for perplexity.txt in float32.

Run it in an environment with torch and transformers.
"""

import json
import math
from pathlib import Path
from typing import Any

import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
IGNORED = -100


def perplexity(model: Any, ids: Any, window: int, stride: int) -> Any:
    """Sliding windows, with the tokens that an earlier window scored masked out of the loss."""
    loss, scored, previous_end = 0.0, 0, 0
    for start in range(0, len(ids), stride):
        inputs = torch.tensor([ids[start : start + window]])
        labels = inputs.clone()
        labels[:, : max(1, previous_end - start)] = IGNORED
        count = int((labels != IGNORED).sum())
        with torch.no_grad():
            loss += model(inputs, labels=labels).loss.item() * count
        scored += count
        previous_end = start + inputs.shape[1]
        if previous_end == len(ids):
            break
    return {"window": window, "stride": stride, "tokens": scored, "value": math.exp(loss / scored)}


def main() -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    text = (FIXTURES / "perplexity.txt").read_text(encoding="utf-8")
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(text).input_ids
    fixture = {
        "model": MODEL,
        "transformers": transformers.__version__,
        "whole": perplexity(model, ids, len(ids), len(ids)),
        "windowed": perplexity(model, ids, 48, 32),
    }
    (FIXTURES / "perplexity.json").write_text(json.dumps(fixture, indent=2) + "\n")


if __name__ == "__main__":
    main()
