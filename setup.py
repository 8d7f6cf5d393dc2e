"""What pyproject.toml cannot state: the CMake build, and the Paddle that it ties fastgen to."""

import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).resolve().parent / "tools/packaging"))

import native_build
import paddle_choice
import project


class CMakeBuild(build_ext):
    def run(self) -> None:
        if self.inplace:
            native_build.build_in_place()
        else:
            native_build.build(Path(self.build_temp), Path(self.build_lib, "fastgen/_native"))


setup(
    install_requires=project.dependency_group("runtime") + paddle_choice.install_requirements(),
    ext_modules=[Extension("fastgen._native.arrays", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
