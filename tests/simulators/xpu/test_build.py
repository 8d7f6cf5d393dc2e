"""The CMake rules for a real card, run against a stand-in for the SDK."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
BACKEND = ROOT / "custom_ops/backends/xpu"
SETTINGS = (
    "FASTGEN_XPU",
    "FASTGEN_XPU_FLAGS",
    "CLANG_PATH",
    "XRE_PATH",
    "XDNN_PATH",
    "TARGET_ARCH",
)

# It records its arguments, and writes two objects as XTDK does.
COMPILER = """#!/bin/bash
name=${@: -1}
printf '%s\\n' "$@" > "$name.arguments"
touch "$name.o" "$name.device.bin.o"
"""
# The top-level project, without the targets that take long to configure.
PROJECT = f"""cmake_minimum_required(VERSION 3.24)
project(stand_in LANGUAGES CXX)
file(READ record.json record_text)
add_library(fastgen INTERFACE)
target_include_directories(fastgen INTERFACE "{ROOT}/custom_ops")
target_compile_options(fastgen INTERFACE -std=c++17 -Wall -Wextra -Werror)
add_library(fastgen_paddle MODULE binding.cc)
add_subdirectory("{BACKEND}" xpu)
"""


class Workshop:
    def __init__(self, folder):
        self.folder, self.build = folder, folder / "build"
        self.add("CMakeLists.txt", PROJECT)
        self.add("binding.cc")
        self.add("xtdk/bin/clang++", COMPILER).chmod(0o755)
        for header in ("paddle/include/xre", "xre/include"):
            self.add(f"{header}/xpu/runtime.h")
        for libraries in ("paddle/libs", "xre/so"):
            self.add(f"{libraries}/libxpurt.so")
            self.add(f"{libraries}/libxpucuda.so")
        for name in ("xre/so/libcudart.so", "xdnn/include/xpu/xdnn.h", "xdnn/so/libxpuapi.so"):
            self.add(name)
        self.sdk = {"CLANG_PATH": folder / "xtdk", "XDNN_PATH": folder / "xdnn"}

    def add(self, name, text=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def run(self, *command, **settings):
        environment = {name: value for name, value in os.environ.items() if name not in SETTINGS}
        environment["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
        result = subprocess.run(command, env=environment | settings, text=True, capture_output=True)
        return result.returncode, result.stdout + result.stderr

    def configure(self, *options, flavour="xpu", paddle="paddle", **settings):
        self.add("record.json", json.dumps({"paddle": {"flavour": flavour}}))
        options += (f"-DFASTGEN_PADDLE_DIR={self.folder / paddle}", "-DCMAKE_CXX_COMPILER_WORKS=ON")
        return self.run(
            "cmake", "-S", self.folder, "-B", self.build, "-GNinja", *options, **settings
        )

    def ninja(self, *arguments):
        status, output = self.run("ninja", "-C", self.build, *arguments)
        assert status == 0, output
        return output

    def compile_kernels(self):
        self.ninja("fastgen_xpu_kernels")
        return {p.stem: p.read_text().splitlines() for p in self.build.glob("xpu/*.arguments")}


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path / "with space")


def test_kernels_are_compiled_archived_and_linked(shop):
    assert shop.configure(**shop.sdk)[0] == 0
    calls = shop.compile_kernels()
    assert set(calls) == {path.stem for path in BACKEND.glob("kernels/*.xpu")} != set()
    members = shop.run("ar", "t", shop.build / "xpu/libfastgen_xpu_kernels.a")[1].split()
    assert sorted(members) == sorted(n + end for n in calls for end in (".o", ".device.bin.o"))
    for name, arguments in calls.items():
        assert arguments == [
            *("-std=c++11", "-O2", "-fPIC", "-Werror", "--target=x86_64-baidu-linux-gnu"),
            f"-I{ROOT}/custom_ops/",
            f"-I{shop.folder}/xdnn/include",
            f"-I{shop.folder}/paddle/include/xre",
            *("--xpu-arch=xpu3", "-D__XPU3__", "-fno-builtin", "-fxpu-launch-return"),
            *("-Wno-int-to-void-pointer-cast", "-Wno-int-to-pointer-cast"),
            *("-mllvm", "--xpu-inline-cost", "-mllvm", "--xpu-inline-hot-call"),
            *("-mllvm", "-fix-mfence=all"),
            *("-c", f"{BACKEND}/kernels/{name}.xpu", "--basename", name),
        ]
    link = shop.ninja("-t", "commands", "fastgen_xpu").splitlines()[-1]
    for part in ("_kernels.a", "-lxpuapi", "-lxpurt", "-lxpucuda", f"{shop.folder}/paddle/libs"):
        assert part in link.replace("libxpu", "-lxpu")
    assert "cudart" not in link
    assert "-DPADDLE_WITH_XPU" in shop.ninja("-t", "commands", "fastgen_paddle")
    shop.ninja("xpu/CMakeFiles/fastgen_xpu.dir/backend.cc.o")  # the simulator has its own
    assert "no work to do" in shop.ninja("fastgen_xpu_kernels")


def test_settings_reach_the_compiler(shop):
    settings = {"XRE_PATH": shop.folder / "xre", "TARGET_ARCH": "arm", "FASTGEN_XPU_FLAGS": "-g -w"}
    assert shop.configure("-DFASTGEN_XPU_FIX_MFENCE=OFF", **shop.sdk, **settings)[0] == 0
    arguments = set(shop.compile_kernels()["penalties"])
    assert {f"-I{shop.folder}/xre/include", "--target=arm", "-g", "-w"} <= arguments
    assert "-fix-mfence=all" not in arguments
    assert "cudart" in shop.ninja("-t", "commands", "fastgen_xpu")


def test_all_that_is_missing_is_named(shop):
    status, output = shop.configure(flavour="cpu", paddle="elsewhere", FASTGEN_XPU="1")
    assert status != 0
    files = ("bin/clang++", "xpu/runtime.h", "libxpurt.so", "xpu/xdnn.h", "libxpuapi.so")
    for word in (*files, "CLANG_PATH", "XRE_PATH", "XDNN_PATH", "XPU build of Paddle"):
        assert word in output


def test_only_what_is_missing_is_named(shop):
    status, output = shop.configure(**shop.sdk | {"CLANG_PATH": "/no/xtdk"})
    assert status != 0
    assert "bin/clang++ (not in /no/xtdk)" in output
    assert "XDNN_PATH" not in output


@pytest.mark.parametrize("settings", [{"flavour": "cpu"}, {"FASTGEN_XPU": "0"}])
def test_left_out_without_an_sdk(shop, settings):
    assert shop.configure(**settings)[0] == 0
    assert "fastgen_xpu" not in shop.ninja("-t", "targets", "all")


def test_bad_switch_is_refused(shop):
    status, output = shop.configure(FASTGEN_XPU="yes")
    assert status != 0
    assert "FASTGEN_XPU must be 0 or 1, got 'yes'" in output


def test_rules_are_freestanding_cxx11():
    rules = sorted((ROOT / "custom_ops/rules").glob("*.h"))
    assert rules
    options = ["-std=c++11", "-pedantic-errors", "-ffreestanding", "-nostdinc", "-fsyntax-only"]
    source = "".join(f'#include "{path}"\n' for path in rules)
    command = ["c++", *options, f"-I{ROOT}/custom_ops", "-xc++", "-"]
    subprocess.run(command, input=source, text=True, check=True)
