"""Builds fastgen without Paddle, then checks and measures it on this machine's GPU.

It needs nvcc, CMake, Ninja, pybind11, pytest, ml_dtypes and PyTorch, and no network. CuPy,
compute-sanitizer and FlashInfer are used if they are installed. It ends within ten minutes; a stage
that is cut short has failed.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 540
NEEDED = ("ml_dtypes", "numpy", "pybind11", "pytest", "torch")
# Each test is named as it starts and explained as it fails, so a stage cut short still tells.
PYTEST = [sys.executable, "-m", "pytest", "-v", "--no-summary", "--tb=short"]
KERNEL_TESTS = [*PYTEST, "-p", "no:cacheprovider", "tests/simulators/cuda/test_kernels.py"]
BENCHMARK = [sys.executable, "tools/cuda/benchmark.py"]


@dataclass
class Stage:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    skip: str = ""  # the reason
    seconds: float = SECONDS
    shown: bool = False  # its output is a result


class Runner:
    def __init__(self, logs: Path, report: Path, environment: dict[str, str]) -> None:
        self.logs, self.report, self.environment = logs, report, environment
        self.lock = threading.Lock()
        self.deadline = time.monotonic() + SECONDS
        self.outcomes: dict[str, str] = {}

    def run(self, stage: Stage) -> bool:
        if stage.skip:
            self.record(stage.name, f"skipped: {stage.skip}")
            return True
        start, log = time.monotonic(), self.logs / f"{stage.name}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                stage.command,
                cwd=ROOT,
                env=self.environment | stage.environment,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                status = process.wait(max(0, min(stage.seconds, self.deadline - start)))
                outcome = f"FAILED with status {status}" if status else "passed"
            except subprocess.TimeoutExpired:
                outcome = "FAILED: out of time"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        passed = outcome == "passed"
        self.record(stage.name, f"{outcome} ({time.monotonic() - start:.0f} s)")
        lines = [x for x in log.read_text(errors="replace").splitlines() if " PASSED" not in x]
        tail = lines if stage.shown else lines[-2 if passed else -30 :]
        print("\n".join([f"== {stage.name}: {self.outcomes[stage.name]}", *tail]), flush=True)
        return passed

    def record(self, name: str, outcome: str) -> None:
        """Rewrites the report, so that it survives whatever ends the run."""
        with self.lock:
            self.outcomes[name] = outcome
            parts = [
                f"== {name}\n{(self.logs / f'{name}.log').read_text(errors='replace')}"
                for name, outcome in self.outcomes.items()
                if not outcome.startswith("skipped")
            ]
            self.report.write_text("\n".join([self.summary(), *parts]))

    def summary(self) -> str:
        return "\n".join(f"{name:<12} {outcome}" for name, outcome in self.outcomes.items())


def card_architecture() -> str:
    code = "import torch; print(*torch.cuda.get_device_capability(), sep='')"
    probe = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if probe.returncode:
        sys.exit(f"check_gpu: PyTorch finds no GPU: {probe.stderr.strip().splitlines()[-1]}")
    return probe.stdout.split()[-1]


def flashinfer_stage(rehearsal: bool) -> Stage:
    """It compiles its kernels on first use, which must not take the benchmark's time."""
    code = (
        "import torch; from flashinfer.sampling import top_k_top_p_sampling_from_logits as draw; "
        "print([draw(torch.randn(rows, 131_072).cuda(), 50, 0.9)[0] for rows in (1, 32, 256)])"
    )
    absent = "" if find_spec("flashinfer") else "FlashInfer is not installed"
    skip = "it needs a GPU" if rehearsal else absent
    return Stage("flashinfer", [sys.executable, "-c", code], skip=skip, seconds=200)


def checks(rehearsal: bool, path: str) -> list[Stage]:
    """The stages that can run side by side."""
    on_torch = {"FASTGEN_CUDA_TARGET": "cuda-simulator-torch" if rehearsal else "cuda-torch"}
    cases = {"FASTGEN_CUDA_CASES": "3" if rehearsal else "120"}
    no_gpu = "it needs a GPU" if rehearsal else ""
    no_cupy = no_gpu or ("" if find_spec("cupy") else "CuPy is not installed")
    sanitizer = shutil.which("compute-sanitizer", path=path) or ""
    no_sanitizer = no_gpu or ("" if sanitizer else "compute-sanitizer is not installed")
    # Without the caching allocator and guard bands, an array ends where its allocation does.
    sanitized = on_torch | {"FASTGEN_CUDA_CASES": "6", "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    options = ["--error-exitcode", "9", "--report-api-errors", "no", "--print-limit", "20"]
    options += ["--launch-timeout", "0"]  # it would give up on a Python that is slow to start
    on_cpu = [sys.executable, "-m", "fastgen", "check", "--backend", "cpu"]
    return [
        Stage("pytorch", KERNEL_TESTS, on_torch | cases),
        Stage("cupy", KERNEL_TESTS, {"FASTGEN_CUDA_TARGET": "cuda-cupy"}, no_cupy),
        Stage("streams", [sys.executable, "tools/cuda/streams.py"] + ["--rehearse"] * rehearsal),
        Stage("cpu", on_cpu + ["--cases", "1"] * rehearsal),
        *(
            Stage(
                tool, [sanitizer, "--tool", tool, *options, *KERNEL_TESTS], sanitized, no_sanitizer
            )
            for tool in ("memcheck", "racecheck")
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu", help="for report.txt")
    parser.add_argument("--rehearse", action="store_true", help="use the simulator, not a GPU")
    args = parser.parse_args()
    if missing := [name for name in NEEDED if not find_spec(name)]:
        sys.exit(f"check_gpu: this Python lacks {', '.join(missing)}")
    build = ROOT / ("build/gpu-rehearsal" if args.rehearse else "build/gpu")
    environment = os.environ | {
        "PATH": os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        "FASTGEN_NO_PADDLE": "1",
        "FASTGEN_CUDA": "0" if args.rehearse else "1",
        "FASTGEN_NATIVE_DIR": str(build / "native"),
    }
    for folder in (args.out, build / "logs"):
        folder.mkdir(parents=True, exist_ok=True)
    runner = Runner(build / "logs", args.out.resolve() / "report.txt", environment)
    option = (
        "-DFASTGEN_CUDA_SIMULATOR=ON"
        if args.rehearse
        else f"-DCMAKE_CUDA_ARCHITECTURES={card_architecture()}-real"
    )
    builder = [sys.executable, "tools/packaging/native_build.py", str(build), option]
    with ThreadPoolExecutor() as pool:
        peer = flashinfer_stage(args.rehearse)
        passed = list(pool.map(runner.run, [Stage("build", builder), peer]))
    if passed[0]:
        # Alone, so that nothing else uses the card.
        benchmark = BENCHMARK + ["--rehearse"] * args.rehearse
        benchmark += ["--flashinfer"] * (passed[1] and not peer.skip)
        passed.append(runner.run(Stage("benchmark", benchmark, seconds=120, shown=True)))
        with ThreadPoolExecutor(max(2, (os.cpu_count() or 1) // 2)) as pool:
            passed += pool.map(runner.run, checks(args.rehearse, environment["PATH"]))
    print(f"\n{runner.summary()}\nAll output is in {runner.report}")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
