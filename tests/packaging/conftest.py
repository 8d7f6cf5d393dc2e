"""Virtual environments that hold stand-ins for Paddle's distributions."""

import importlib.util
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The distribution's name, and what differs from the CPU build in paddle/version/__init__.py.
FLAVOURS = {
    "cpu": ("paddlepaddle", {}),
    "gpu": ("paddlepaddle-gpu", {"cuda_version": "12.6"}),
    "xpu": ("paddlepaddle_xpu", {"xpu_xre_version": "5.0.21"}),
    "rocm": ("paddlepaddle-dcu", {"hip_version": "6.1"}),
}


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python = str(folder / "bin/python")
        self.packages = next(folder.glob("lib/python*/site-packages"))
        self.paddle = self.packages / "paddle"
        self.build_packages = folder / "build-packages"
        self.build_packages.mkdir()
        if sys.version_info < (3, 11):
            tomli = Path(importlib.util.find_spec("tomli").origin).parent
            for source in tomli.parent.glob("*__mypyc*"):
                (self.build_packages / source.name).symlink_to(source)
            (self.build_packages / "tomli").symlink_to(tomli)

    def add_paddle(self, flavour="cpu", version="3.3.1", commit="a" * 40, abi=True, name=None):
        usual_name, toolkit = FLAVOURS[flavour]
        name = name or usual_name
        values = {"full_version": version, "commit": commit, "hip_version": None}
        values |= {"cuda_version": "False", "xpu_xre_version": "False"} | toolkit
        files = {
            "paddle/__init__.py": "",
            "paddle/version/__init__.py": "".join(f"{k:16} = {v!r}\n" for k, v in values.items()),
            "paddle/libs/libcommon.so": "_ZNSt7__cxx1112basic_string" if abi else "_ZNSs",
            f"{name.replace('-', '_')}-{version}.dist-info/METADATA": (
                f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            ),
        }
        for path, text in files.items():
            (self.packages / path).parent.mkdir(parents=True, exist_ok=True)
            (self.packages / path).write_text(text)

    def run(self, *arguments, cwd=ROOT, **variables):
        inherited = {k: v for k, v in os.environ.items() if k != "FASTGEN_NO_PADDLE"}
        variables = {"PYTHONPATH": self.build_packages} | variables
        env = inherited | {name: str(value) for name, value in variables.items()}
        command = [self.python, *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "user")


@pytest.fixture
def other_environment(tmp_path):
    return Environment(tmp_path / "other")
