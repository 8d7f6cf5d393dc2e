"""Builds fastgen without Paddle, then checks and measures it on this machine's GPU.

It needs nvcc, CMake, Ninja, pybind11, pytest and PyTorch, and no network. CuPy, compute-sanitizer
and FlashInfer are used if they are installed. It ends within ten minutes; a stage that is cut short
has failed.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 540
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
KERNEL_TESTS = [*PYTEST, "tests/simulators/cuda/test_kernels.py"]


@dataclass
class Stage:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    skip: str = ""  # the reason
    seconds: float = SECONDS
    shown: bool = False  # its output is a result


class Runner:
    def __init__(self, logs: Path, environment: dict[str, str]) -> None:
        self.logs, self.environment = logs, environment
        self.deadline = time.monotonic() + SECONDS
        self.outcomes: dict[str, str] = {}

    def run(self, stage: Stage) -> bool:
        if stage.skip:
            self.outcomes[stage.name] = f"skipped: {stage.skip}"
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
        self.outcomes[stage.name] = f"{outcome} ({time.monotonic() - start:.0f} s)"
        lines = log.read_text(errors="replace").splitlines()
        tail = lines if stage.shown else lines[-2 if passed else -30 :]
        print("\n".join([f"== {stage.name}: {self.outcomes[stage.name]}", *tail]), flush=True)
        return passed

    def finish(self) -> None:
        summary = "\n".join(f"{name:<12} {outcome}" for name, outcome in self.outcomes.items())
        parts = [
            f"== {name}\n{log.read_text(errors='replace')}"
            for name, outcome in self.outcomes.items()
            if (log := self.logs / f"{name}.log").exists() and not outcome.startswith("skipped")
        ]
        report = self.logs.parent / "report.txt"
        report.write_text("\n".join([summary, *parts]))
        print(f"\n{summary}\nAll output is in {report}")


def card_architecture() -> str:
    code = "import torch; print(*torch.cuda.get_device_capability(), sep='')"
    probe = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if probe.returncode:
        sys.exit(f"check_gpu: PyTorch finds no GPU: {probe.stderr.strip().splitlines()[-1]}")
    return probe.stdout.split()[-1]


def checks(rehearsal: bool, path: str) -> list[Stage]:
    """The stages that can run side by side."""
    on_torch = {"FASTGEN_CUDA_TARGET": "cuda-simulator-torch" if rehearsal else "cuda-torch"}
    cases = {"FASTGEN_CUDA_CASES": "3" if rehearsal else "120"}
    no_gpu = "it needs a GPU" if rehearsal else ""
    no_cupy = no_gpu or ("" if find_spec("cupy") else "CuPy is not installed")
    sanitizer = shutil.which("compute-sanitizer", path=path) or ""
    no_sanitizer = no_gpu or ("" if sanitizer else "compute-sanitizer is not installed")
    # Without the caching allocator, each array ends where its allocation does.
    sanitized = on_torch | {"FASTGEN_CUDA_CASES": "6", "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    options = ["--error-exitcode", "9", "--report-api-errors", "no", "--print-limit", "20"]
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
    (args.out / "logs").mkdir(parents=True, exist_ok=True)
    runner = Runner(args.out.resolve() / "logs", environment)
    option = (
        "-DFASTGEN_CUDA_SIMULATOR=ON"
        if args.rehearse
        else f"-DCMAKE_CUDA_ARCHITECTURES={card_architecture()}-real"
    )
    builder = [sys.executable, "tools/packaging/native_build.py", str(build), option]
    passed = [runner.run(Stage("build", builder))]
    if passed[0]:
        # Alone, so that nothing else uses the card.
        benchmark = [sys.executable, "tools/cuda/benchmark.py"] + ["--rehearse"] * args.rehearse
        passed.append(runner.run(Stage("benchmark", benchmark, seconds=120, shown=True)))
        with ThreadPoolExecutor(max(2, (os.cpu_count() or 1) // 2)) as pool:
            passed += pool.map(runner.run, checks(args.rehearse, environment["PATH"]))
    runner.finish()
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
