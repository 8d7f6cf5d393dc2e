"""`fastgen check`, as a user runs it."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WITHOUT_EXTRAS = "import sys; sys.modules.update(paddle=None, pytest=None, scipy=None)"
SPOILED = """
import dataclasses, os, signal
from fastgen.testing import RECORDS
real = RECORDS["gather_tokens"]
def call(arguments, out):
    if arguments["slots"].size > 99:
        {}
    return real.call(arguments, out)
RECORDS["gather_tokens"] = dataclasses.replace(real, call=call)
"""


@pytest.fixture
def check(tmp_path):
    """Runs the command with `startup` run first in it and in its child process."""

    def run(*words, startup=""):
        (tmp_path / "sitecustomize.py").write_text(f"{WITHOUT_EXTRAS}\n{startup}")
        environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
        command = [sys.executable, "-B", "-m", "fastgen", "check", *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def test_it_prints_progress_and_a_table_without_paddle(check):
    result = check("--op", "sample", "--op", "linear", "--cases", "1", "--seed", "3")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.splitlines() == ["[1/2] sample", "[2/2] linear"]
    header, first, second = (line.split() for line in result.stdout.splitlines()[:3])
    assert {"cpu-baseline", "cpu-paddle", "cuda", "xpu"} <= set(header)
    assert (first[:2], second[:2]) == (["sample", "passed"], ["linear", "passed"])
    assert "cpu-paddle is not available (n/a): Paddle is not installed" in result.stdout


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("arguments['slots'][:] = 0", "slots["),
        ("os.kill(os.getpid(), signal.SIGKILL)", "the process ended (Killed)"),
    ],
)
def test_a_failure_or_a_crash_prints_the_command_that_repeats_it(check, fault, reason):
    startup = SPOILED.format(fault)
    result = check("--op", "gather_tokens", "--backend", "cpu-baseline", startup=startup)
    assert result.returncode == 1
    lines = result.stdout.splitlines()
    at = next(index for index, line in enumerate(lines) if line.startswith("FAILED"))
    assert reason in lines[at]
    again = check(*shlex.split(lines[at + 1])[2:], startup=startup)
    assert again.returncode == 1
    assert lines[at] in again.stdout.splitlines()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--backend", "cpu-paddle"], "cpu-paddle is not available: Paddle is not installed"),
        (["--backend", "tpu"], "no back end is named 'tpu'; choose from "),
        (["--op", "smaple"], "no op is named 'smaple'"),
        (["--cases", "-1"], "cases must be from 0"),
        (["--op", "linear", "--case", "typo"], "no case named 'typo'"),
    ],
)
def test_what_cannot_be_checked_is_an_error(check, words, message):
    result = check(*words)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"fastgen: error: {message}")
