"""Gets a hash-pinned archive from a local copy, the cache or pip."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from tools.errors import PatchSetError
from tools.errors import listing
from tools.pip_download import download


class Pin(NamedTuple):
    requirement: str
    filename: str
    sha256: str
    local_copy: Path | None

    @property
    def cached(self) -> Path:
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return Path(cache, "keras-cudnn", self.filename)

    def is_at_hand(self) -> bool:
        return bool(self.local_copy) or (
            self.cached.is_file() and _sha256(self.cached) == self.sha256
        )

    def read(self) -> bytes:
        if not self.is_at_hand():
            return self._download()
        path = self.local_copy or self.cached
        if (found := _sha256(path)) != self.sha256:
            hashes = [f"expected {self.sha256}", f"got      {found}"]
            raise PatchSetError(
                f"{path} is not {self.filename}. Its SHA-256 is "
                f"wrong:{listing(hashes)}"
            )
        return path.read_bytes()

    def _download(self) -> bytes:
        content = download(self.requirement, self.sha256)
        # If the cache cannot be written, the next build just downloads again.
        with contextlib.suppress(OSError):
            self.cached.parent.mkdir(parents=True, exist_ok=True)
            partial = self.cached.with_suffix(f".{os.getpid()}")
            partial.write_bytes(content)
            partial.replace(self.cached)
        return content


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
