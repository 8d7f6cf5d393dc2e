"""The record of the Paddle that a build used, and the messages when another is installed."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from fastgen import _native, _paddle_build
from fastgen.cli.main import main

ROOT = Path(__file__).parents[2]
REQUIRE = """
from fastgen import _paddle_build
try:
    _paddle_build.import_paddle()
    _paddle_build.require_matching_paddle()
except ImportError as error:
    print(error)
"""
NUMPY_ONLY = """
import numpy as np
from fastgen.ops import sample
print(sample(np.array([[0, 3, 1]], np.float32), temperature=0).tokens)
"""


@pytest.fixture
def native_folder(tmp_path):
    folder = tmp_path / "native"
    folder.mkdir()
    for library in _native.DIRECTORY.glob("*.so"):
        (folder / library.name).symlink_to(library)
    return folder


@pytest.fixture
def record(native_folder):
    return lambda paddle: _paddle_build.write_record(native_folder / "build.json", paddle)


@pytest.fixture
def complaint(environment, native_folder):
    def run():
        result = environment.run("-c", REQUIRE, FASTGEN_NATIVE_DIR=native_folder)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_the_record_agrees_with_what_paddle_says_of_itself():
    paddle = _paddle_build.import_paddle()
    built = _paddle_build.recorded_paddle()
    assert (built.version, built.commit) == (paddle.version.full_version, paddle.version.commit)
    assert (built.flavour == "xpu") == paddle.is_compiled_with_xpu()
    assert (built.flavour in ("gpu", "rocm")) == paddle.is_compiled_with_cuda()


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"version": "3.4.0"}, "Paddle 3.4.0"),
        ({"flavour": "gpu"}, "gpu 12.6"),
        ({"flavour": "xpu"}, "xpu 5.0.21"),
        ({"commit": "b" * 40}, "commit bbbbbbbb"),
        ({"abi": False}, "pre-C++11 ABI"),
    ],
)
def test_another_paddle_gets_the_rebuild_command(environment, record, complaint, change, shown):
    environment.add_paddle()
    record(environment.paddle)
    assert complaint() == ""
    environment.add_paddle(**change)
    built, installed = complaint().split(", but ")
    assert "built for Paddle 3.3.1 (cpu" in built and shown not in built
    assert shown in installed and "--no-build-isolation" in installed and str(ROOT) in installed


@pytest.mark.parametrize(
    ("flavour", "advice"), [("cpu", "pip install paddlepaddle==3.3.1"), ("gpu", "own index")]
)
def test_a_missing_paddle_names_the_one_to_install(
    other_environment, record, complaint, flavour, advice
):
    other_environment.add_paddle(flavour)
    record(other_environment.paddle)
    assert complaint().startswith("Paddle is not installed") and advice in complaint()


def test_a_model_is_refused_before_it_loads(monkeypatch, capsys):
    other = dataclasses.replace(_paddle_build.installed_paddle(), version="3.99.0")
    monkeypatch.setattr(_paddle_build, "installed_paddle", lambda: other)
    assert main(["generate", "--input_text", "a"]) == 1
    out, err = capsys.readouterr()
    assert out == "" and err.startswith("fastgen: error: fastgen was built for Paddle")


def test_a_build_without_paddle_says_so(environment, record, complaint):
    record(None)
    assert "Install Paddle, then rebuild" in complaint()
    environment.add_paddle()
    assert "built without Paddle" in complaint()


@pytest.mark.parametrize("text", [None, "", "[]", "{}", '{"paddle": {"version": "3"}}'])
def test_a_damaged_record_is_named(environment, native_folder, complaint, text):
    environment.add_paddle()
    if text is not None:
        (native_folder / "build.json").write_text(text)
    assert "build.json is missing or damaged. Rebuild" in complaint()


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": "file:///a b/fastgen", "dir_info": {}}, "'file:///a b/fastgen'"),
        ({"url": "file:///r", "vcs_info": {"vcs": "git", "commit_id": "c1"}}, "git+file:///r@c1"),
        ({"url": "file:///f.whl", "archive_info": {}}, "PATH_TO_FASTGEN_SOURCE"),
    ],
)
def test_an_installed_copy_is_rebuilt_from_its_source(environment, tmp_path, origin, source):
    module = Path(shutil.copy(_paddle_build.__file__, environment.packages))
    notes = environment.packages / "fastgen_paddle-1.dist-info"
    notes.mkdir()
    (notes / "METADATA").write_text("Name: fastgen-paddle\n")
    (notes / "direct_url.json").write_text(json.dumps(origin))
    code = f"import {module.stem} as m; print(m.rebuild_command())"
    assert environment.run("-c", code, cwd=tmp_path).stdout.endswith(
        f"--force-reinstall {source}\n"
    )


@pytest.mark.parametrize("installed", [None, "3.4.0"])
def test_info_and_array_ops_work_without_the_right_paddle(environment, installed):
    import numpy

    for path in Path(numpy.__file__).parents[1].glob("numpy*"):
        (environment.packages / path.name).symlink_to(path)
    if installed:
        environment.add_paddle(version=installed)
    report = json.loads(environment.run("-m", "fastgen", "info", "--json").stdout)
    assert (report["paddle"]["installed"] or {}).get("version") == installed
    assert report["ops"]["sample"] == "cpu"
    problem = report["paddle"]["problem"]
    assert ("Rebuild fastgen" if installed else "Paddle is not installed") in problem
    text = environment.run("-m", "fastgen", "info")
    assert text.returncode == 0 and problem in text.stdout
    assert environment.run("-c", NUMPY_ONLY).stdout == "[1]\n"
