"""`fastgen info`: what this installation can run, and with what."""

import argparse
import json
import platform
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fastgen import __version__
from fastgen._paddle_build import (
    PaddleBuild,
    installed_paddle,
    recorded_paddle,
    require_matching_paddle,
)

if TYPE_CHECKING:
    from fastgen.ops._runtime import Backend


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    report = _gather()
    print(json.dumps(report, indent=2) if args.json else _format(report))
    return 0


def _gather() -> dict[str, Any]:
    from fastgen.ops._runtime import backends, native

    paddle = _paddle_state()
    loaded = backends()
    # An accelerator comes first, as it does for device="auto".
    serving = [backend for backend in loaded if backend.active and not backend.unavailable]
    serving.sort(key=lambda backend: backend.device == "cpu")
    cpu = next((backend for backend in serving if backend.device == "cpu"), None)
    return {
        "version": __version__,
        "python": platform.python_version(),
        "instruction_set": cpu.name.removeprefix("cpu-") if cpu else None,
        "threads": native.thread_count(),
        "paddle": paddle,
        "backends": {
            backend.name: {
                "device": backend.device,
                "active": backend in serving,
                "unavailable": backend.unavailable or None,
            }
            for backend in loaded
        },
        "ops": {op: _served_by(op, serving) for op in sorted(native.ops)},
    }


def _served_by(op: str, serving: "list[Backend]") -> str | None:
    for backend in serving:
        if op in backend.ops:
            return "cpu" if backend.device == "cpu" else backend.name
    return None


def _paddle_state() -> dict[str, Any]:
    from fastgen.ops._paddle_library import paddle_library

    installed, built, problem = installed_paddle(), None, None
    try:
        built = recorded_paddle()
        require_matching_paddle()
        paddle_library()
    except (ImportError, OSError, RuntimeError) as error:
        problem = str(error)
    return {
        "installed": installed and asdict(installed),
        "built_for": built and asdict(built),
        "problem": problem,
    }


def _format(report: dict[str, Any]) -> str:
    paddle = report["paddle"]
    installed, built = (
        PaddleBuild(**paddle[key]) if paddle[key] else "no Paddle"
        for key in ("installed", "built_for")
    )
    summary = {
        "fastgen": f"{report['version']}, on Python {report['python']}",
        "Instruction set": report["instruction_set"] or "none",
        "Threads": report["threads"],
        "Installed": installed,
        "Built for": built,
        "Paddle ops": f"not available: {paddle['problem']}" if paddle["problem"] else "loaded",
    }
    backends = {name: _status(**state) for name, state in report["backends"].items()}
    ops = {op: backend or "no back end" for op, backend in report["ops"].items()}
    return "\n".join(
        [_table(summary), "\nBack ends", _table(backends, "  "), "\nOps", _table(ops, "  ")]
    )


def _status(device: str, active: bool, unavailable: str | None) -> str:
    if unavailable:
        return f"not available: {unavailable}"
    return f"serves {device} tensors" if active else "available"


def _table(rows: dict[str, Any], indent: str = "") -> str:
    width = max(map(len, rows), default=0)
    return "\n".join(f"{indent}{name:<{width}}  {value}" for name, value in rows.items())
