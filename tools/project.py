"""A checkout of the patch set, and the settings in its pyproject.toml."""

import dataclasses
import os
import tomllib
from pathlib import Path

from tools.errors import PatchSetError
from tools.release import Release


@dataclasses.dataclass(frozen=True)
class Project:
    root: Path
    release: Release
    revision: int

    @classmethod
    def load(cls, root: Path, local_copy: Path | None = None) -> "Project":
        if not local_copy and (named := os.getenv("KERAS_RELEASE_ARCHIVE")):
            local_copy = Path(named)
        try:
            text = (root / "pyproject.toml").read_text(encoding="utf-8")
            pin = tomllib.loads(text)["tool"]["keras-patches"]
            release = Release(pin["version"], pin["sha256"].lower(), local_copy)
            return cls(root, release, pin["revision"])
        except (tomllib.TOMLDecodeError, KeyError) as error:
            raise PatchSetError(
                "pyproject.toml needs version, sha256 and revision in "
                f"[tool.keras-patches]. Could not read: {error}"
            ) from None

    @property
    def wheel_version(self) -> str:
        return f"{self.release.version}+cudnn.{self.revision}"

    @property
    def tree(self) -> Path:
        return self.root / "build" / "tree"
