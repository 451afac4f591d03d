"""Runs the tests under keras/ against the installed wheel."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

from tools.errors import PatchSetError
from tools.installed import check_installed
from tools.installed import imported_package
from tools.project import Project

ROOT = Path(__file__).resolve().parent

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
# Keeps the user's keras.json from changing the results.
os.environ.setdefault("KERAS_HOME", str(ROOT / "build" / "keras-home"))
# The tests compile thousands of tiny programs, and run each of them once.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

pytest_plugins = ["integration_tests.markers"]


class KerasTestModule(pytest.Module):
    """Imports a test file under its name in Keras, but not its parents.

    By default, pytest would register this checkout's partial directories as
    `keras`, `keras.src` and so on, hiding the installed packages.
    """

    def _getobj(self):
        name = ".".join(self.path.relative_to(ROOT).with_suffix("").parts)
        if name not in sys.modules:
            # One of these finders is pytest's, which rewrites assertions.
            specs = (
                finder.find_spec(name, [str(self.path.parent)])
                for finder in sys.meta_path
            )
            spec = next(filter(None, specs))
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        return sys.modules[name]


def pytest_pycollect_makemodule(module_path, parent):
    if module_path.is_relative_to(ROOT / "keras"):
        return KerasTestModule.from_parent(parent, path=module_path)


def pytest_sessionstart():
    try:
        check_installed(Project.load(ROOT))
    except PatchSetError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_report_header():
    return f"keras: {imported_package()}"
