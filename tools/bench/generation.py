"""Tokens per second beside llama.cpp, CTranslate2 and transformers."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import workloads
from measure import OURS, Row, Setup, interleave
from workers import Worker

LLAMA, CTRANSLATE, TRANSFORMERS = "llama.cpp", "CTranslate2", "transformers"
# For each of fastgen's formats: llama.cpp's and CTranslate2's counterparts.
FORMATS = {"16-bit": ("F16", "float32"), "int8": ("Q8_0", "int8"), "int4": ("Q4_0", None)}
WORKLOADS = {
    "decode, 1 sequence": ("decode", {"sequences": 1, "context": 64}),
    "decode, 16 sequences": ("decode", {"sequences": 16, "context": 64}),
    "prefill of 512": ("prefill", {}),
}
TARGETS = {"16-bit": (1.15, 2, 1.1), "int8": (1.3, 2, 1.15), "int4": (1.2, None, None)}


def start_model(setup: Setup, engine: str, folder: Path, weights: str = "16-bit") -> Worker:
    common = {"engine": "Model", "folder": str(folder), "threads": setup.threads}
    if engine == OURS:
        quantization = None if weights == "16-bit" else weights
        return Worker(setup.python, "fastgen_worker.py", quantization=quantization, **common)
    if engine == TRANSFORMERS:
        return Worker(sys.executable, "transformers_worker.py", **common)
    script = "llama_worker.py" if engine == LLAMA else "ctranslate2_worker.py"
    theirs = FORMATS[weights][engine == CTRANSLATE]
    return Worker(sys.executable, script, weights=theirs, cache=str(setup.cache), **common)


def machine_limits(setup: Setup) -> tuple[float, float]:
    """Read bandwidth in GB/s and float32 multiply-add rate in GFLOP/s."""
    program, source = setup.cache / "limits", Path(__file__).with_name("limits.cc")
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
    bandwidth, rate = subprocess.check_output([program, str(setup.threads)]).split()
    return float(bandwidth), float(rate)


def _share_of_limit(
    folder: Path,
    weight_bytes: int,
    workload: dict[str, int],
    speed: float,
    limits: tuple[float, float],
) -> str:
    """Of the bandwidth or the multiply-add rate, whichever the workload needs for longer."""
    config = json.loads((folder / "config.json").read_text())
    hidden, layers = config["hidden_size"], config["num_hidden_layers"]
    keys = hidden * config["num_key_value_heads"] // config["num_attention_heads"]
    body = layers * hidden * (2 * hidden + 2 * keys + 3 * config["intermediate_size"])
    if workload:
        context = workload["context"] + workloads.NEW_TOKENS / 2
        products = body + hidden * config["vocab_size"]
        read = weight_bytes / workload["sequences"] + 8 * layers * keys * context
    else:
        context, products = workloads.PREFILL_TOKENS / 2, body
        read = weight_bytes / workloads.PREFILL_TOKENS
    operations = 2 * (products + 2 * layers * hidden * context)
    memory, compute = speed * read / 1e9 / limits[0], speed * operations / 1e9 / limits[1]
    return f"{memory:.0%} of bandwidth" if memory > compute else f"{compute:.0%} of FMA rate"


def _turn(worker: Worker, method: str, workload: dict[str, int], seed: int) -> float:
    # A long prompt stays the same, so that every engine keeps it cached between rounds.
    return float(
        worker.call(method, seed=0 if workload.get("context", 0) > 64 else seed, **workload)
    )


def _rows(
    setup: Setup,
    name: str,
    folder: Path,
    weights: str,
    plan: list[tuple[str, str, dict[str, int], float | None, tuple[str, ...]]],
    limits: tuple[float, float],
) -> list[Row]:
    """`plan` has each row's label, method, workload, target and peers."""
    rows = []
    with ExitStack() as stack:
        engines = dict.fromkeys([OURS, *(peer for *_, peers in plan for peer in peers)])
        workers = {e: stack.enter_context(start_model(setup, e, folder, weights)) for e in engines}
        for worker in workers.values():
            worker.call("decode", sequences=1, context=4, seed=0)  # pages the weights in
        size = workers[OURS].call("weight_bytes")
        for label, method, workload, target, peers in plan:
            label = f"{name} {weights}, {label}"
            turns = {e: partial(_turn, workers[e], method, workload) for e in (OURS, *peers)}
            row = Row(label, interleave(label, turns, setup.rounds, False), True, peers, target)
            row.notes["Of the limit"] = _share_of_limit(
                folder, size, workload, row.median(OURS), limits
            )
            rows.append(row)
    return rows


def small_model(setup: Setup, limits: tuple[float, float]) -> list[Row]:
    rows = []
    for weights, targets in TARGETS.items():
        peers = (LLAMA, CTRANSLATE) if FORMATS[weights][1] else (LLAMA,)
        plan = [
            (label, method, workload, target, peers)
            for (label, (method, workload)), target in zip(WORKLOADS.items(), targets, strict=True)
        ]
        if weights == "16-bit":
            one = WORKLOADS["decode, 1 sequence"]
            plan.append(("decode, 1 sequence, against transformers", *one, 4, (TRANSFORMERS,)))
        rows += _rows(setup, "135M", setup.small, weights, plan, limits)
    return rows


def long_context(setup: Setup, limits: tuple[float, float]) -> list[Row]:
    plan = [
        ("decode after 4,096 tokens", "decode", {"sequences": 1, "context": 4096}, 1.0, (LLAMA,))
    ]
    return [row for w in FORMATS for row in _rows(setup, "135M", setup.small, w, plan, limits)]


def large_model(setup: Setup, limits: tuple[float, float]) -> list[Row]:
    plan = [(label, *workload, 1.0, (LLAMA,)) for label, workload in WORKLOADS.items()]
    return [row for w in FORMATS for row in _rows(setup, "360M", setup.large, w, plan, limits)]
