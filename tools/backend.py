"""The PEP 517 build backend behind `pip install .`."""

import io
import tarfile
from pathlib import Path

from tools import wheel
from tools.errors import PatchSetError
from tools.errors import exit_on_error
from tools.files import File
from tools.files import read_file
from tools.files import read_files
from tools.project import Project
from tools.series import read_stored

_ROOT = Path(__file__).resolve().parent.parent


@exit_on_error()
def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    # Asking for nothing otherwise keeps isolated builds working offline.
    return ["pip"] if Project.load(_ROOT).release.needs_download() else []


get_requires_for_build_sdist = get_requires_for_build_wheel


@exit_on_error()
def build_wheel(
    wheel_directory: str,
    config_settings: object = None,
    metadata_directory: str | None = None,
) -> str:
    return wheel.build_wheel(Project.load(_ROOT), Path(wheel_directory)).name


@exit_on_error()
def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Packs the patch set itself, not the release that it applies to."""
    project = Project.load(_ROOT)
    files = read_stored(_ROOT) | read_files(_ROOT, "tools")
    for path in ("LICENSE", "pip_build.py", "pyproject.toml"):
        files[path] = read_file(_ROOT / path)
    files["PKG-INFO"] = File(wheel.metadata(project))
    name = f"keras-{project.wheel_version}"
    with tarfile.open(Path(sdist_directory, f"{name}.tar.gz"), "w:gz") as sdist:
        for path, file in files.items():
            member = tarfile.TarInfo(f"{name}/{path}")
            member.size = len(file.content)
            member.mode = 0o755 if file.executable else 0o644
            sdist.addfile(member, io.BytesIO(file.content))
    return f"{name}.tar.gz"


@exit_on_error()
def build_editable(
    wheel_directory: str,
    config_settings: object = None,
    metadata_directory: str | None = None,
) -> str:
    raise PatchSetError(
        "keras/ is not a whole package, so it cannot be installed as editable. "
        "Run `python pip_build.py --edit` and set PYTHONPATH=build/tree."
    )
