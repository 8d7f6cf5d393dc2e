"""Compiles custom_ops/ with CMake and Ninja, redoing only what has changed.

native_build.py                                           into fastgen/_native, for this checkout
native_build.py BUILD_FOLDER [-DOPTION=...] [TARGET ...]  into BUILD_FOLDER/native
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from paddle_choice import folder_to_build_against
from project import ROOT, paddle_build

# CMake reads these only when it configures afresh.
_BUILD_VARIABLES = (
    *("CXX", "CXXFLAGS", "CUDACXX", "CUDAARCHS"),
    *("FASTGEN_XPU", "FASTGEN_XPU_FLAGS", "CLANG_PATH", "XRE_PATH", "XDNN_PATH", "TARGET_ARCH"),
)


def build(
    build_folder: Path,
    output_folder: Path,
    options: Sequence[str] = (),
    targets: Sequence[str] = ("all",),
) -> None:
    cmake, paddle = _cmake(), folder_to_build_against()
    configure = [
        *(cmake, "--fresh", "-S", str(ROOT), "-B", str(build_folder), "-G", "Ninja"),
        f"-DCMAKE_MAKE_PROGRAM={_program('ninja')}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-DFASTGEN_PADDLE_DIR={paddle or ''}",
        f"-DFASTGEN_OUTPUT_DIR={output_folder.resolve()}",
        f"-DFASTGEN_CUDA={_cuda_choice()}",
        *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        *options,
    ]
    compiler = [os.environ.get(name) for name in _BUILD_VARIABLES]
    settings = repr([configure, compiler, paddle and paddle_build.PaddleBuild.read(paddle)])
    stamp = build_folder / "configured"
    if not stamp.exists() or stamp.read_text() != settings:
        stamp.unlink(missing_ok=True)
        _run(configure)
        # Other settings may have made libraries that these do not.
        for library in output_folder.glob("libfastgen*.so"):
            library.unlink()
        stamp.write_text(settings)
    _run([cmake, "--build", str(build_folder), "--target", *targets])


def build_in_place() -> None:
    build(ROOT / "build/in-place", ROOT / "fastgen/_native")


def _cuda_choice() -> str:
    setting = os.environ.get("FASTGEN_CUDA", "")
    choices = {"": "AUTO", "0": "OFF", "1": "ON"}
    if setting not in choices:
        sys.exit(f"fastgen: FASTGEN_CUDA must be 0 or 1, got {setting!r}")
    return choices[setting]


def _cmake() -> str:
    try:
        from cmake import CMAKE_BIN_DIR
    except ImportError:
        return _program("cmake")
    return str(Path(CMAKE_BIN_DIR, "cmake"))


def _program(name: str) -> str:
    # The environment need not be active.
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    path = shutil.which(name, path=os.pathsep.join(folders))
    if path is None:
        sys.exit(f"fastgen: the build needs {name}: pip install {paddle_build.BUILD_TOOLS}")
    return path


def _run(command: list[str]) -> None:
    if subprocess.run(command).returncode != 0:
        sys.exit("fastgen: the native build failed; the cause is above")


if __name__ == "__main__":
    if sys.argv[1:]:
        options = [word for word in sys.argv[2:] if word.startswith("-")]
        targets = [word for word in sys.argv[2:] if word not in options]
        build(Path(sys.argv[1]), Path(sys.argv[1], "native"), options, targets or ["all"])
    else:
        build_in_place()
