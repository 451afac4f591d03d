"""The PEP 517 build backend behind `pip install .`."""

import shutil
import tempfile
from pathlib import Path

from tools import wheel
from tools.errors import PatchSetError
from tools.errors import exit_on_error
from tools.project import ROOT
from tools.project import Project
from tools.project import unpack
from tools.series import LITTER

_DIRECTORIES = ("keras", "keras_cudnn", "patches", "tools")
_FILES = ("LICENSE", "pip_build.py", "pyproject.toml", "setup.cfg")


@exit_on_error()
def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    # Asking only for what is missing keeps isolated builds working offline.
    project = Project.load()
    at_hand = project.release.is_at_hand()
    return ["pip"] if not at_hand or wheel.lacks_setuptools(project) else []


get_requires_for_build_sdist = get_requires_for_build_wheel


@exit_on_error()
def build_wheel(
    wheel_directory: str,
    config_settings: object = None,
    metadata_directory: str | None = None,
) -> str:
    return wheel.build_wheel(Project.load(), Path(wheel_directory)).name


@exit_on_error()
def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Packs the patch set itself, not the release that it applies to."""
    project = Project.load()
    name = f"keras-{project.wheel_version}"
    with tempfile.TemporaryDirectory() as directory:
        release, sdist = Path(directory, "release"), Path(directory, name)
        unpack(project, release)
        litter = shutil.ignore_patterns(*LITTER)
        for source in _DIRECTORIES:
            shutil.copytree(ROOT / source, sdist / source, ignore=litter)
        for source in _FILES:
            shutil.copy(ROOT / source, sdist)
        metadata = (release / "PKG-INFO").read_text("utf-8")
        old = f"\nVersion: {project.version}\n"
        new = f"\nVersion: {project.wheel_version}\n"
        (sdist / "PKG-INFO").write_text(metadata.replace(old, new, 1), "utf-8")
        base = Path(sdist_directory, name).resolve()
        shutil.make_archive(str(base), "gztar", directory, name)
    return f"{name}.tar.gz"


@exit_on_error()
def build_editable(*arguments: object, **options: object) -> str:
    raise PatchSetError(
        "keras/ is not a whole package, so it cannot be installed as editable. "
        "Run `python pip_build.py --edit` and set PYTHONPATH=build/tree."
    )
