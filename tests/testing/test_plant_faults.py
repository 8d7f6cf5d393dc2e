"""The planted faults still fit the kernels. Building and catching them is the tool's own job."""

import runpy
from pathlib import Path

import pytest

from fastgen.testing import RECORDS

ROOT = Path(__file__).parents[2]
TOOL = runpy.run_path(str(ROOT / "tools/plant_faults.py"))


@pytest.mark.parametrize("name", TOOL["FAULTS"])
def test_fault_can_be_planted(name):
    fault = TOOL["FAULTS"][name]
    source = (ROOT / "custom_ops" / fault.path).read_text()
    assert fault.op in RECORDS
    assert TOOL["planted"](fault, source) != source
