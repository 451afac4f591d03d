"""Gathers everything that needs git or the network into one folder."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import series
from tools.errors import PatchSetError
from tools.project import IMPORT_SHIM
from tools.project import ROOT
from tools.project import Project

BACKENDS = ("torch", "jax", "tensorflow")
BUNDLE = ROOT / "build" / "gpu-bundle"
THIS_PYTHON = "{}.{}".format(*sys.version_info)
# Keras needs these, and a machine with only a framework may lack them.
_PACKAGES = ("namex", "optree", "typing-extensions")


def prepare(project: Project, python: str) -> None:
    """Writes the patched Keras with its tests, the release, and _PACKAGES."""
    with tempfile.TemporaryDirectory() as name:
        draft = Path(name)
        with series.assembled(project, project.patches) as tree:
            shutil.move(tree / "keras", draft)
        (draft / "keras" / "__init__.py").write_text(IMPORT_SHIM)
        (draft / project.release.filename).write_bytes(project.release.read())
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        pip += [f"--target={draft}", f"--python-version={python}"]
        if subprocess.run([*pip, "--no-compile", *_PACKAGES]).returncode:
            raise PatchSetError(f"pip could not fetch {', '.join(_PACKAGES)}.")
        (draft / "stamp").write_text(f"{python} {project.digest()}")
        if BUNDLE.exists():
            shutil.rmtree(BUNDLE)
        shutil.copytree(draft, BUNDLE)


def environment(project: Project, bundle: Path = BUNDLE) -> dict[str, str]:
    """Returns the environment variables that point a process at the bundle."""
    python, digest = (bundle / "stamp").read_text().split()
    cure = f"Run `shell/gpu.sh --prepare {THIS_PYTHON}` where pip works."
    if python != THIS_PYTHON:
        raise PatchSetError(f"{bundle} is for Python {python}. {cure}")
    if digest != project.digest():
        raise PatchSetError(f"{bundle} differs from patches/. {cure}")
    return {
        "PYTHONPATH": f"{bundle}{os.pathsep}{ROOT}",
        "KERAS_RELEASE_ARCHIVE": str(bundle / project.release.filename),
    }


def gpu_tests(backend: str) -> list[str]:
    """Leaves out the other backends' folders, which import their frameworks."""
    others = set(BACKENDS) - {backend}
    files = [path.relative_to(BUNDLE) for path in BUNDLE.rglob("*_test.py")]
    return sorted(
        str(file)
        for file in files
        if others.isdisjoint(file.parts)
        and b"mark.gpu" in (BUNDLE / file).read_bytes()
    )
