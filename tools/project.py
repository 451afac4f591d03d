"""A checkout of the patch set, and the Keras release that it pins."""

import configparser
import hashlib
import io
import os
import tarfile
import tomllib
from pathlib import Path
from typing import NamedTuple

from tools.downloads import Pin
from tools.errors import PatchSetError

IMPORT_SHIM = '''\
"""Makes this tree importable in place. Not part of any patch."""

import os as _os

# The wheel has the content of api/ at the root of the package.
__path__.append(_os.path.join(_os.path.dirname(__file__), "api"))

from keras.api import *  # noqa: E402, F403
from keras.api import __version__  # noqa: E402
'''
ROOT = Path(__file__).resolve().parent.parent


class Project(NamedTuple):
    root: Path
    version: str
    wheel_version: str
    release: Pin
    setuptools: Pin

    @classmethod
    def load(
        cls, root: Path = ROOT, local_copy: Path | None = None
    ) -> "Project":
        if not local_copy and (named := os.getenv("KERAS_RELEASE_ARCHIVE")):
            local_copy = Path(named)
        try:
            text = (root / "pyproject.toml").read_text("utf-8-sig")
            pins = tomllib.loads(text)["tool"]["keras-patches"]
            version, builder = pins["version"], pins["setuptools"]["version"]
            hashes = pins["sha256"], pins["setuptools"]["sha256"]
            settings = configparser.ConfigParser()
            settings.read(root / "setup.cfg", "utf-8")
            tag = settings["egg_info"]["tag_build"]
        except (tomllib.TOMLDecodeError, configparser.Error, KeyError) as error:
            raise PatchSetError(
                "pyproject.toml needs the pins in [tool.keras-patches], and "
                f"setup.cfg tag_build in [egg_info]. Could not read: {error}"
            ) from None
        sdist = f"keras-{version}.tar.gz"
        wheel = f"setuptools-{builder}-py3-none-any.whl"
        beside = local_copy and next(local_copy.parent.glob(wheel), None)
        return cls(
            root,
            version,
            version + tag,
            Pin(f"keras=={version}", sdist, hashes[0].lower(), local_copy),
            Pin(f"setuptools=={builder}", wheel, hashes[1].lower(), beside),
        )

    @property
    def tree(self) -> Path:
        return self.root / "build" / "tree"

    @property
    def patches(self) -> list[Path]:
        return sorted((self.root / "patches").glob("[!.]*.patch"))

    def digest(self) -> str:
        patches = [(path.name, path.read_bytes()) for path in self.patches]
        return hashlib.sha256(repr(patches).encode()).hexdigest()


def unpack(project: Project, directory: Path) -> None:
    """Writes the release's source distribution to `directory`."""
    if not project.release.is_at_hand():
        # Fetch setuptools now too, so that later builds need no network.
        project.setuptools.read()
    with tarfile.open(fileobj=io.BytesIO(project.release.read())) as archive:
        for member in archive:
            if content := archive.extractfile(member):
                path = directory / member.name.partition("/")[2]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
                path.chmod(0o755 if member.mode & 0o100 else 0o644)


def unpack_importable(project: Project, directory: Path) -> None:
    """Writes stock Keras to `directory`, importable through PYTHONPATH."""
    unpack(project, directory)
    (directory / "keras" / "__init__.py").write_text(IMPORT_SHIM)
