"""What tools/check_gpu.py leaves behind when a run goes wrong."""

import os
import runpy
from pathlib import Path
from types import SimpleNamespace

tool = SimpleNamespace(**runpy.run_path(Path(__file__).parents[3] / "tools/check_gpu.py"))


def test_the_report_is_whole_after_every_stage(tmp_path):
    report = tmp_path / "report.txt"
    runner = tool.Runner(tmp_path, report, dict(os.environ))
    assert runner.run(tool.Stage("first", ["echo", "12 microseconds"]))
    assert "12 microseconds" in report.read_text()
    assert runner.run(tool.Stage("second", [], skip="no reason"))
    assert not runner.run(tool.Stage("third", ["sleep", "60"], seconds=0))
    for words in ("12 microseconds", "skipped: no reason", "FAILED: out of time"):
        assert words in report.read_text()


def test_a_failure_is_explained_before_the_next_test_starts(tmp_path):
    report = tmp_path / "report.txt"
    runner = tool.Runner(tmp_path, report, os.environ | {"FASTGEN_CUDA_TARGET": "absent"})
    assert not runner.run(tool.Stage("tests", [*tool.KERNEL_TESTS, "--maxfail=2"]))
    _, first_test, _ = report.read_text().split("::test_conformance")
    assert "no back end is named 'absent'" in first_test
