"""Git, cut off from the user's configuration, hooks and identity."""

import os
import shutil
import subprocess
from pathlib import Path

from tools.errors import PatchSetError
from tools.errors import listing

DATE = "Thu, 1 Jan 2026 00:00:00 +0000"
_IDENTITY = {
    "NAME": "Keras cuDNN patch set",
    "EMAIL": "keras-cudnn@example.invalid",
    "DATE": DATE,
}
_SETTINGS = f"""
    core.attributesFile={os.devnull} core.excludesFile={os.devnull}
    core.hooksPath={os.devnull} core.abbrev=12 core.quotePath=false
    commit.gpgSign=false maintenance.auto=false gc.auto=0
""".split()


def git(tree: Path, *arguments: str | Path, stdin: bytes = b"") -> str:
    if not shutil.which("git"):
        raise PatchSetError("git is needed, but it is not on PATH.")
    environment = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith("GIT_") or key == "GIT_EXEC_PATH"
    }
    for role in ("AUTHOR", "COMMITTER"):
        environment |= {f"GIT_{role}_{k}": v for k, v in _IDENTITY.items()}
    environment |= {
        # Without this, git might find and change an enclosing repository.
        "GIT_DIR": ".git",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
    }
    options = [word for setting in _SETTINGS for word in ("-c", setting)]
    result = subprocess.run(
        ["git", *options, *arguments],
        cwd=tree,
        env=environment,
        input=stdin,
        capture_output=True,
    )
    if result.returncode:
        lines = os.fsdecode(result.stderr or result.stdout).splitlines()
        lines = [line for line in lines if not line.startswith("hint:")]
        raise PatchSetError(f"git {arguments[0]} failed:{listing(lines)}")
    return os.fsdecode(result.stdout).rstrip("\n")
