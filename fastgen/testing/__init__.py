"""The conformance suite behind `fastgen check`. docs/conformance.md describes it."""

from fastgen.testing.records import RECORDS
from fastgen.testing.report import Report
from fastgen.testing.runner import run_suite
from fastgen.testing.targets import select_targets
from fastgen.testing.targets.base import Limits, Target

__all__ = ["RECORDS", "Limits", "Report", "Target", "run_suite", "select_targets"]
