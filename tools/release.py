"""The pinned Keras source distribution: found, checked and unpacked."""

import contextlib
import dataclasses
import hashlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tools.errors import PatchSetError
from tools.errors import listing
from tools.files import File
from tools.files import Files
from tools.files import write_atomically


@dataclasses.dataclass(frozen=True)
class Release:
    version: str
    sha256: str
    local_copy: Path | None = None

    def __str__(self) -> str:
        return f"Keras {self.version}"

    @property
    def filename(self) -> str:
        return f"keras-{self.version}.tar.gz"

    @property
    def cache_path(self) -> Path:
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return Path(cache, "keras-cudnn", self.filename)

    def needs_download(self) -> bool:
        if self.local_copy:
            return False
        try:
            return _sha256(self.cache_path.read_bytes()) != self.sha256
        except OSError:
            return True

    def files(self) -> Files:
        files = {}
        with tarfile.open(fileobj=io.BytesIO(self._archive())) as archive:
            for member in archive:
                stream = archive.extractfile(member)
                if stream is None:
                    continue
                name = member.name.partition("/")[2]
                if name.startswith("/") or ".." in name.split("/"):
                    raise PatchSetError(
                        f"{self.filename} has an unsafe path: {member.name}"
                    )
                files[name] = File(stream.read(), bool(member.mode & 0o100))
        return files

    def _archive(self) -> bytes:
        if self.needs_download():
            archive = self._download()
            # A read-only home costs only another download next time.
            with contextlib.suppress(OSError):
                write_atomically(self.cache_path, archive)
            return archive
        return self._read_checked(self.local_copy or self.cache_path)

    def _read_checked(self, path: Path) -> bytes:
        if not path.is_file():
            raise PatchSetError(f"The release archive {path} is not a file.")
        archive = path.read_bytes()
        if _sha256(archive) != self.sha256:
            hashes = [f"expected {self.sha256}", f"got      {_sha256(archive)}"]
            raise PatchSetError(
                f"{path} is not the source distribution of {self}. "
                f"Its SHA-256 is wrong:{listing(hashes)}"
            )
        return archive

    def _download(self) -> bytes:
        with tempfile.TemporaryDirectory(prefix="keras-") as directory:
            # pip runs an archive's build backend to read its metadata. Given
            # the hash, it checks that first.
            Path(directory, "pin.txt").write_text(
                f"keras=={self.version} --hash=sha256:{self.sha256}\n"
            )
            result = subprocess.run(
                [sys.executable, "-m", "pip", "download", "--quiet"]
                + ["--no-deps", "--no-binary=keras", "--retries=2"]
                + ["--disable-pip-version-check", "--no-input"]
                + ["--requirement=pin.txt", "--dest=."],
                cwd=directory,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if result.returncode:
                raise self._download_error(result.stderr)
            return self._read_checked(Path(directory, self.filename))

    def _download_error(self, stderr: str) -> PatchSetError:
        lines = [line.strip() for line in stderr.splitlines() if line.strip()]
        hashes = [line for line in lines if line.startswith(("Expect", "Got "))]
        if hashes:
            return PatchSetError(
                f"The {self.filename} on pip's index has the wrong "
                f"SHA-256:{listing(hashes)}"
            )
        return PatchSetError(
            f"pip could not download {self.filename}:{listing(lines[-2:])}\n"
            "Check the network and pip's index, or name a local copy with "
            "--release FILE or KERAS_RELEASE_ARCHIVE."
        )


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
