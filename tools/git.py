"""Git, cut off from the user's configuration, hooks and identity."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.errors import PatchSetError
from tools.errors import listing
from tools.files import decode
from tools.files import encode

# Fixed, so that the same series always gives the same commits.
_IDENTITY = {
    "NAME": "Keras cuDNN patch set",
    "EMAIL": "keras-cudnn@example.invalid",
    "DATE": "2026-01-01T00:00:00+0000",
}
# These have per-user defaults, or may be set in the editing tree's own config.
_SETTINGS = {
    "core.attributesFile": os.devnull,
    "core.autocrlf": "false",
    "core.excludesFile": os.devnull,
    "core.hooksPath": os.devnull,
    "core.quotePath": "false",
    "commit.gpgSign": "false",
    "diff.suppressBlankEmpty": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}


class GitError(PatchSetError):
    def __init__(self, command: str, stderr: str) -> None:
        lines = stderr.strip().splitlines()
        self.details = listing(line.removeprefix("error: ") for line in lines)
        super().__init__(f"git {command} failed:{self.details}")


class Repository:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.git_dir = self.path / ".git"

    def output(self, *arguments: str, stdin: bytes = b"") -> bytes:
        options = [
            word
            for key, value in _SETTINGS.items()
            for word in ("-c", f"{key}={value}")
        ]
        try:
            result = subprocess.run(
                ["git", *options, *arguments],
                cwd=self.path,
                env=self._environment(),
                input=stdin,
                capture_output=True,
            )
        except FileNotFoundError:
            raise PatchSetError(
                "git is needed to apply the patches, but it is not on PATH."
            ) from None
        if result.returncode:
            raise GitError(arguments[0], decode(result.stderr or result.stdout))
        return result.stdout

    def run(self, *arguments: str, stdin: str = "") -> str:
        output = self.output(*arguments, stdin=encode(stdin))
        return decode(output).removesuffix("\n")

    def commit_all(self, message: str) -> None:
        self.run("add", "--all", "--force")
        self.run(
            "commit",
            "--allow-empty",
            "--cleanup=verbatim",
            "--file=-",
            stdin=message,
        )

    def commits(self) -> list[str]:
        """The history of HEAD, oldest first."""
        return self.run("rev-list", "--reverse", "--topo-order", "HEAD").split()

    def message(self, commit: str) -> str:
        return self.run("cat-file", "commit", commit).partition("\n\n")[2]

    def content_id(self, commit: str) -> str:
        """Equal for two commits with the same files, whatever their history."""
        return self.run("rev-parse", f"{commit}^{{tree}}")

    def _environment(self) -> dict[str, str]:
        environment = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith("GIT_") or key == "GIT_EXEC_PATH"
        }
        for role in ("AUTHOR", "COMMITTER"):
            for field, value in _IDENTITY.items():
                environment[f"GIT_{role}_{field}"] = value
        return environment | {
            # Named outright, so that git never finds an enclosing repository.
            "GIT_DIR": str(self.git_dir),
            "GIT_WORK_TREE": str(self.path),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "LC_ALL": "C",
        }


@contextlib.contextmanager
def temporary_repository(parent: Path | None = None) -> Iterator[Repository]:
    """An empty repository, deleted afterwards unless it has been moved."""
    with tempfile.TemporaryDirectory(prefix="keras-", dir=parent) as directory:
        repository = Repository(Path(directory, "tree"))
        repository.path.mkdir()
        repository.run("init", "--template=", "--initial-branch=series")
        (repository.git_dir / "info").mkdir()
        yield repository
