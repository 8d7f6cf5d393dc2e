"""CTranslate2's generator."""

import json
import time
from pathlib import Path

import ctranslate2
import workloads
from workers import serve


class Model:
    def __init__(self, folder: str, threads: int, weights: str, cache: str) -> None:
        converted = Path(cache) / f"{Path(folder).name}-ctranslate2"
        if not (converted / "model.bin").exists():
            converter = ctranslate2.converters.TransformersConverter(folder)
            converter.convert(str(converted), quantization="float32", force=True)
        self._generator = ctranslate2.Generator(
            str(converted), compute_type=weights, intra_threads=threads
        )
        self._tokens = json.loads((converted / "vocabulary.json").read_text())

    def decode(self, sequences: int, context: int, seed: int) -> float:
        times = self._generate(
            workloads.prompts(sequences, context, seed), workloads.NEW_TOKENS + 1
        )
        return sequences * workloads.NEW_TOKENS / (times[-1] - times[sequences - 1])

    def prefill(self, seed: int) -> float:
        start = time.perf_counter()
        times = self._generate(workloads.prompts(1, workloads.PREFILL_TOKENS, seed), 1)
        return workloads.PREFILL_TOKENS / (times[0] - start)

    def _generate(self, prompts: list[list[int]], count: int) -> list[float]:
        """When each token came."""
        times: list[float] = []
        self._generator.generate_batch(
            [[self._tokens[id] for id in prompt] for prompt in prompts],
            max_length=count,
            min_length=count,
            include_prompt_in_result=False,
            callback=lambda _: times.append(time.perf_counter()),
        )
        assert len(times) == count * len(prompts)
        return times


if __name__ == "__main__":
    serve(Model)
