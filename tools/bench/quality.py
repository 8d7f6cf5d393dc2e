"""How far the quantized models' predictions are from the float32 model's."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from generation import LLAMA, TRANSFORMERS, start_model
from measure import OURS, Row, Setup
from tokenizers import Tokenizer
from workers import Worker

_PASSAGES, _PASSAGE_TOKENS = 20, 513  # 10,240 predictions
_TARGETS = {"int8": 1 / 1.25, "int4": 1.0}


def passages(setup: Setup) -> list[list[int]]:
    text = Path(__file__).with_name("opticks.txt").read_text(encoding="utf-8")
    ids = Tokenizer.from_file(str(setup.small / "tokenizer.json")).encode(text).ids
    return np.reshape(ids[: _PASSAGES * _PASSAGE_TOKENS], (_PASSAGES, -1)).tolist()


def divergence(setup: Setup) -> list[Row]:
    with ExitStack() as stack:
        path = str(Path(stack.enter_context(tempfile.TemporaryDirectory())) / "logits.npy")

        def log_probabilities(worker: Worker, ids: list[int]) -> torch.Tensor:
            worker.call("save_logits", ids=ids, path=path)
            return torch.from_numpy(np.load(path)).log_softmax(-1)

        reference = stack.enter_context(start_model(setup, TRANSFORMERS, setup.small))
        workers = {
            (weights, engine): stack.enter_context(start_model(setup, engine, setup.small, weights))
            for weights in _TARGETS
            for engine in (OURS, LLAMA)
        }
        nats = dict.fromkeys(workers, 0.0)
        for ids in passages(setup):
            exact = log_probabilities(reference, ids)
            for key, worker in workers.items():
                terms = exact.exp() * (exact - log_probabilities(worker, ids))
                nats[key] += float(terms.sum(-1).mean()) / _PASSAGES
        rows = []
        for weights, target in _TARGETS.items():
            kl = {engine: [nats[weights, engine]] for engine in (OURS, LLAMA)}
            sizes = {f"Bytes, {e}": f"{workers[weights, e].call('weight_bytes'):,}" for e in kl}
            rows.append(Row(f"135M {weights}", kl, False, (LLAMA,), target, sizes))
        return rows
