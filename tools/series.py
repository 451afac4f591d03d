"""From patch files to commits and back: `git am` and `git format-patch`."""

import codecs
import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.errors import PatchSetError
from tools.git import DATE
from tools.git import git
from tools.project import Project
from tools.project import unpack

# Files that tools and editors leave behind, and that no patch should include.
LITTER = ["__pycache__", "*.pyc", ".*_cache", ".hypothesis", ".coverage"]
LITTER += [".idea", ".vscode", ".DS_Store", ".*.sw?", ".#*", "*~"]
EDITS = "keras.diff"
_EDITS_HEADER = """\
All that the series changes in Keras's own files. The files that it adds are in
keras/. `python pip_build.py --save` overwrites this file, so do not edit it.

"""
_DATE_HEADER = f"\nDate: {DATE}\n".encode()


@contextlib.contextmanager
def assembled(project: Project, patches: list[Path]) -> Iterator[Path]:
    """A temporary repository: the tag `release`, then a commit per patch."""
    with tempfile.TemporaryDirectory(prefix="keras-") as directory:
        tree = Path(directory, "tree")
        unpack(project, tree)
        git(tree, "init", "--template=", "--initial-branch=series")
        git(tree, "add", "--all", "--force")
        git(tree, "commit", f"--message=Keras {project.version}")
        git(tree, "tag", "release")
        for patch in patches:
            try:
                mail = patch.read_bytes().removeprefix(codecs.BOM_UTF8)
                if not mail.strip():  # `git am` would skip it silently.
                    raise PatchSetError("It is empty.")
                git(tree, "am", "--patch-format=mbox", stdin=mail)
            except PatchSetError as error:
                raise PatchSetError(
                    f"patches/{patch.name} does not apply to Keras "
                    f"{project.version}. {error}"
                ) from None
        yield tree


def format_patches(scratch: Path, tip: str) -> dict[str, bytes]:
    """Returns the files for patches/, and applies them to `scratch`."""
    git(scratch, "reset", "--hard", "release")
    patches = {}
    commits = git(scratch, "rev-list", "--reverse", tip).split()[1:]
    for number, commit in enumerate(commits, start=1):
        label = git(scratch, "log", "-1", "--format=Commit %h (%s)", commit)
        if not git(scratch, "diff-tree", "--no-commit-id", commit):
            raise PatchSetError(f"{label} is empty or a merge. Rebase it away.")
        name = git(
            *(scratch, "format-patch", "--zero-commit", "--no-signature"),
            *("--output-directory=.git", f"--start-number={number}"),
            *("--no-renames", "-1", commit),
        )
        mail = (scratch / name).read_bytes()
        mail = re.sub(rb"\nDate: .*\n", _DATE_HEADER, mail, count=1)
        # Apply the patch and compare the result with the commit. If `git am`
        # fails, HEAD stays at the previous commit, so the comparison fails too.
        with contextlib.suppress(PatchSetError):
            git(scratch, "am", stdin=mail)
        if _essence(scratch, "HEAD") != _essence(scratch, commit):
            raise PatchSetError(
                f"{label} would not survive `git am`. No subject may start "
                "with '[', no line of a message with '---', 'diff -' or "
                "'Index: ', and no file may have CRLF line ends."
            )
        patches[f"patches/{Path(name).name}"] = mail
    return patches


def _essence(tree: Path, commit: str) -> list[str]:
    return git(tree, "log", "-1", "--format=%T %B", commit).split()


def added_files(tree: Path) -> dict[str, bytes]:
    """Returns the files that the series adds, which keras/ mirrors."""
    stock = git(tree, "ls-tree", "-rz", "--name-only", "release").split("\0")
    files = read_files(tree, "keras")
    return {name: files[name] for name in sorted(files.keys() - set(stock))}


def edits(tree: Path) -> bytes:
    """Returns the series' edits to the release's files, as one diff."""
    options = ("--no-renames", "--diff-filter=a", "--stat=100", "--patch")
    diff = git(tree, "diff", *options, "release", "HEAD")
    return os.fsencode(f"{_EDITS_HEADER}{diff}\n")


def read_files(root: Path, directory: str) -> dict[str, bytes]:
    files = {}
    for path in sorted((root / directory).rglob("*")):
        name = path.relative_to(root)
        parts = map(Path, name.parts)
        if path.is_file() and not any(
            p.match(x) for p in parts for x in LITTER
        ):
            files[name.as_posix()] = path.read_bytes()
    return files


def differences(old: dict[str, bytes], new: dict[str, bytes]) -> list[str]:
    return sorted(name for name in old | new if old.get(name) != new.get(name))


def export(project: Project, directory: Path) -> list[Path]:
    """Copies the patches, replacing an earlier export and nothing else."""
    for own in ("keras", "patches"):
        if directory.resolve().is_relative_to(project.root / own):
            raise PatchSetError(f"Export to a directory outside {own}/.")
    with assembled(project, project.patches):
        mails = {directory / p.name: p.read_bytes() for p in project.patches}
    found = directory.glob("*.patch")
    earlier = {path for path in found if _DATE_HEADER in path.read_bytes()}
    for path in mails.keys() - earlier:
        if path.exists() and path.read_bytes() != mails[path]:
            raise PatchSetError(
                f"{path} exists and is not from an earlier export. Move it or "
                "choose another directory."
            )
    directory.mkdir(parents=True, exist_ok=True)
    for path in earlier:
        path.unlink()
    for path, mail in mails.items():
        path.write_bytes(mail)
    return list(mails)
