"""Runs mypy on our files, in a copy of the patched Keras.

Usage: python -m tools.typecheck [TREE]
TREE, such as build/tree, is checked in place of what patches/ gives.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import series
from tools.errors import exit_on_error
from tools.project import Project

_PACKAGES = ("benchmarks", "examples", "gpu_check", "keras_cudnn", "tools")


def lay_out(project: Project, tree: Path, copy: Path) -> list[str]:
    """Copies `tree` in the wheel's layout, and returns the paths to check."""
    litter = shutil.ignore_patterns("*_test.py", *series.LITTER)
    shutil.copytree(tree / "keras/api", copy / "keras", ignore=litter)
    shutil.copytree(tree / "keras/src", copy / "keras/src", ignore=litter)
    for name in _PACKAGES:
        shutil.copytree(project.root / name, copy / name, ignore=litter)
    for name in ("pip_build.py", "setup.cfg"):
        shutil.copy(project.root / name, copy)
    added = [
        name
        for name in series.added_files(tree)
        if name.startswith("keras/src/") and not name.endswith("_test.py")
    ]
    return [*added, *_PACKAGES, "pip_build.py"]


def main() -> int:
    project = Project.load()
    cache = f"--cache-dir={project.root / '.mypy_cache'}"
    with tempfile.TemporaryDirectory() as copy:
        if sys.argv[1:]:
            ours = lay_out(project, Path(sys.argv[1]), Path(copy))
        else:
            with series.assembled(project, project.patches) as tree:
                ours = lay_out(project, tree, Path(copy))
        command = [sys.executable, "-m", "mypy", cache, *ours]
        return subprocess.run(command, cwd=copy).returncode


if __name__ == "__main__":
    with exit_on_error():
        sys.exit(main())
