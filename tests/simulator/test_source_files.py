"""Installed libraries are distinguished from user code wherever they are on `sys.path`."""

import json
import sys

import numpy as np
import pytest

from simulator.config import source_files
from simulator.config.source_files import find_imported_sources, is_installed_file


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text.encode())


@pytest.mark.parametrize(
    ("listing", "text", "expected"),
    [
        ("library-1.dist-info/RECORD", "library/__init__.py,sha256=0,1\r\n", True),
        ("library-1.egg-info/installed-files.txt", "../library/__init__.py\n", True),
        ("library-1.egg-info/installed-files.txt", "..\\library\\__init__.py\r\n", True),
        ("library-1.dist-info/RECORD", "__editable__.library-1.pth,,\n", False),
        ("library.egg-info/SOURCES.txt", "library/__init__.py\n", False),
    ],
    ids=["wheel", "setup.py install", "setup.py install on Windows", "editable", "checkout"],
)
def test_file_is_installed_if_distribution_lists_it(tmp_path, monkeypatch, listing, text, expected):
    write_files(tmp_path, {listing: text, "library/__init__.py": "", "mine.py": ""})
    monkeypatch.syspath_prepend(tmp_path)
    assert is_installed_file(str(tmp_path / "library/__init__.py")) is expected
    assert not is_installed_file(str(tmp_path / "mine.py"))


def test_python_libraries_and_bittally_are_installed():
    assert all(is_installed_file(module.__file__) for module in (json, np, source_files))
    assert is_installed_file("<frozen importlib._bootstrap>")
    assert not is_installed_file("<string>")
    assert not is_installed_file(__file__)


@pytest.mark.skipif(sys.platform == "win32", reason="symbolic links need privileges")
def test_bittally_is_installed_when_imported_through_symbolic_link(tmp_path):
    (tmp_path / "link.py").symlink_to(source_files.__file__)
    assert is_installed_file(str(tmp_path / "link.py"))


def test_library_installed_beside_strategy_is_not_helper(tmp_path, monkeypatch):
    files = {"mine.py": "import helper, library", "helper.py": "", "library.py": ""}
    write_files(tmp_path, files | {"library-1.dist-info/RECORD": "library.py,,\n"})
    monkeypatch.syspath_prepend(tmp_path)
    assert list(find_imported_sources(tmp_path / "mine.py", tmp_path)) == ["helper"]


def test_strategy_inside_installed_package_keeps_its_helpers(tmp_path):
    directory = tmp_path / "site-packages/examples"
    write_files(directory, {"mine.py": "import helper", "helper.py": ""})
    assert list(find_imported_sources(directory / "mine.py", directory)) == ["helper"]
