"""Reads the series back from a git history with one commit per patch."""

import re
from typing import NamedTuple

from tools.errors import PatchSetError
from tools.files import File
from tools.files import Files
from tools.files import decode
from tools.files import is_litter
from tools.git import Repository
from tools.patch import NAME
from tools.patch import Patch
from tools.series import Series

_TRAILER = re.compile(r"(?m)^Patch-Name:(.*)\n?")
# Blob ids would change with every edit to an earlier patch. Only a binary
# diff, which has no "---" line, needs them.
_BLOB_IDS = re.compile(r"(?m)^index \w+\.\.\w+.*\n(?=--- )")
_DIFF = ("diff-tree", "-r", "--no-commit-id", "--no-renames")


class _Change(NamedTuple):
    path: str
    mode: str
    status: str


def commit_message(patch: Patch) -> str:
    return f"{patch.description}\n\nPatch-Name: {patch.name}\n"


def read_series(repository: Repository) -> Series:
    """The series whose patches are the commits after the first."""
    if merge := repository.run("rev-list", "--merges", "-1", "HEAD"):
        raise PatchSetError(
            f"Commit {merge[:8]} is a merge. Rebase to one commit per patch."
        )
    changes = {
        commit: _changes(repository, commit)
        for commit in repository.commits()[1:]
    }
    added = _added_files(repository, sum(changes.values(), []))
    patches: dict[str, Patch] = {}
    for commit in changes:
        patch = _read_patch(repository, commit, changes[commit], added)
        if patch.name in patches:
            raise PatchSetError(
                f"Two commits have 'Patch-Name: {patch.name}'. Squash them or "
                "rename one."
            )
        patches[patch.name] = patch
    return Series(list(patches.values()), added)


def _changes(repository: Repository, commit: str) -> list[_Change]:
    fields = repository.run(*_DIFF, "-z", commit).split("\0")
    return [
        _Change(path, mode=summary.split()[1], status=summary[-1])
        for summary, path in zip(fields[::2], fields[1::2])
    ]


def _added_files(repository: Repository, changes: list[_Change]) -> Files:
    """The files for keras/. Any other new file is stored as a plain hunk."""
    # A file that a later patch deletes has no final form to store.
    deleted = {change.path for change in changes if change.status == "D"}
    final_modes = {change.path: change.mode for change in changes}
    return {
        path: File(
            repository.output("cat-file", "blob", f"HEAD:{path}"),
            executable=final_modes[path] == "100755",
        )
        for path, _, status in changes
        if status == "A"
        and path.startswith("keras/")
        and path not in deleted
        and final_modes[path] in ("100644", "100755")
        and not is_litter(path)
    }


def _read_patch(
    repository: Repository, commit: str, changes: list[_Change], added: Files
) -> Patch:
    message = repository.message(commit)
    subject = message.partition("\n")[0]
    label = f"Commit {commit[:8]} ({subject})"
    names = [name.strip() for name in _TRAILER.findall(message)]
    if len(names) != 1 or not NAME.fullmatch(names[0]):
        raise PatchSetError(
            f"{label} needs exactly one 'Patch-Name: NAME' line, where NAME "
            f"has only letters, digits and '._-'. Found: {names}."
        )
    description = _TRAILER.sub("", message).strip()
    if not description:
        raise PatchSetError(f"{label} has no description.")
    if not changes:
        raise PatchSetError(f"{label} changes nothing. Drop it.")
    adds = [
        path for path, _, status in changes if status == "A" and path in added
    ]
    others = [f":(exclude,literal){path}" for path in adds]
    hunks = decode(repository.output(*_DIFF, "--binary", commit, "--", *others))
    return Patch(names[0], description, tuple(adds), _BLOB_IDS.sub("", hunks))
