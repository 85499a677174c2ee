"""What the bindings repeat from the header."""

import runpy
import tomllib
from pathlib import Path

import pytest

import qkernels

ROOT = Path(__file__).parents[3]


def test_the_generated_declarations_are_current():
    pytest.importorskip("pycparser")
    for path, text in runpy.run_path(str(ROOT / "bindings/generate.py"))["generate"]().items():
        assert path.read_text() == text, "the header has changed: run python bindings/generate.py"


def test_the_package_has_the_librarys_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert qkernels.__version__ == project["version"]
