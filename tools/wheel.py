"""Hands the patched release to setuptools."""

import hashlib
import io
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tools import series
from tools.errors import PatchSetError
from tools.errors import listing
from tools.project import Project

# This file in the wheel's .dist-info shows whether an installed copy is stale.
DIGEST_NAME = "SOURCE_DIGEST"
_PACKAGES = "[tool.setuptools.package-dir]\n"
_COMMAND = f"""\
[project.scripts]
keras-cudnn = "keras_cudnn.__main__:main"

{_PACKAGES}keras_cudnn = "keras_cudnn"
"""
_BUILD = "from setuptools import build_meta; build_meta.build_wheel('dist')"


def build_wheel(project: Project, directory: Path) -> Path:
    with series.assembled(project, project.patches) as tree:
        mirror = series.read_files(project.root, "keras")
        if stale := series.differences(mirror, series.added_files(tree)):
            print(
                "warning: the wheel is built from patches/, and these differ "
                f"from it:{listing(stale)}",
                file=sys.stderr,
            )
        _add_our_files(project, tree)
        for test in list(tree.rglob("*_test.py")):
            test.unlink()
        _run_setuptools(project, tree)
        (wheel,) = tree.glob("dist/*.whl")
        directory.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(wheel, directory / wheel.name))


def _add_our_files(project: Project, tree: Path) -> None:
    settings = (tree / "pyproject.toml").read_text("utf-8")
    if _PACKAGES not in settings:
        raise PatchSetError("Adapt tools/wheel.py to this release's layout.")
    settings = settings.replace(_PACKAGES, _COMMAND)
    (tree / "pyproject.toml").write_text(settings, "utf-8")
    shutil.copytree(project.root / "keras_cudnn", tree / "keras_cudnn")
    shutil.copy(project.root / "setup.cfg", tree)
    # setuptools copies extra files in .egg-info to the wheel's .dist-info, so
    # these two get there without any change to the release's metadata.
    shutil.copy(project.root / "LICENSE", tree / "keras.egg-info")
    (tree / "keras.egg-info" / DIGEST_NAME).write_text(source_digest(project))


def lacks_setuptools(project: Project) -> bool:
    """Whether building would have to download the pinned setuptools."""
    if project.setuptools.is_at_hand():
        return False
    probe = [
        sys.executable,
        "-I",
        "-c",
        "import setuptools.command.bdist_wheel",
    ]
    return subprocess.run(probe, capture_output=True).returncode != 0


def _run_setuptools(project: Project, tree: Path) -> None:
    environment = os.environ | {"SOURCE_DATE_EPOCH": "1767225600"}
    # pip's isolated builds hide installed packages through PYTHONPATH. Python's
    # -I ignores that variable, and so finds an installed setuptools.
    isolation = "-I"
    if project.setuptools.is_at_hand() or lacks_setuptools(project):
        pinned, isolation = tree.parent / "setuptools", "-SP"
        with zipfile.ZipFile(io.BytesIO(project.setuptools.read())) as archive:
            archive.extractall(pinned)
        environment["PYTHONPATH"] = str(pinned)
    result = subprocess.run(
        [sys.executable, isolation, "-c", _BUILD],
        cwd=tree,
        env=environment,
        capture_output=True,
        errors="replace",
    )
    if result.returncode:
        reason = result.stderr.splitlines()[-8:]
        raise PatchSetError(f"setuptools failed:{listing(reason)}")


def source_digest(project: Project) -> str:
    """Hashes our part of the wheel: its version, patches and command."""
    command = series.read_files(project.root, "keras_cudnn")
    sources = project.wheel_version, project.digest(), command
    return hashlib.sha256(repr(sources).encode()).hexdigest()
