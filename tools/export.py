"""Writes the series as mail-format patches for `git am`."""

import re
from pathlib import Path

from tools.assemble import commit_series
from tools.errors import PatchSetError
from tools.files import encode
from tools.files import write_atomically
from tools.git import temporary_repository
from tools.patch import Patch
from tools.project import Project
from tools.series import Series

# Ends each exported file, so that a later export knows which it may replace.
_SIGNATURE = "Exported by pip_build.py"
# `git am` would take these lines for the end of the message.
_ENDS_MESSAGE = re.compile(r"(?m)^(?=---(\s|$)|diff -|Index: |From .*\d:\d\d)")


def export_series(project: Project, directory: Path) -> list[Path]:
    for own in ("keras", "patches"):
        if directory.resolve().is_relative_to(project.root / own):
            raise PatchSetError(f"Export to a directory outside {own}/.")
    mails = {directory / name: mail for name, mail in _mails(project).items()}
    earlier = set(filter(_is_export, directory.glob("[0-9]" * 4 + "-*.patch")))
    for path in mails:
        if path.exists() and path not in earlier:
            raise PatchSetError(
                f"{path} exists and is not from an earlier export. Move it or "
                "choose another directory."
            )
    directory.mkdir(parents=True, exist_ok=True)
    for path in earlier - mails.keys():
        path.unlink()
    for path, mail in mails.items():
        write_atomically(path, mail)
    return list(mails)


def _mails(project: Project) -> dict[str, bytes]:
    series = Series.load(project.root)
    with temporary_repository() as repository:
        commit_series(repository, project.release, series, _message)
        commits = zip(series.patches, repository.commits()[1:])
        return {
            f"{number:04}-{patch.name}.patch": repository.output(
                "format-patch",
                "--stdout",
                "--zero-commit",
                f"--signature={_SIGNATURE}",
                "-1",
                commit,
            )
            for number, (patch, commit) in enumerate(commits, start=1)
        }


def _message(patch: Patch) -> str:
    # Markdown renders a rule or a table the same after one space.
    return _ENDS_MESSAGE.sub(" ", patch.description) + "\n"


def _is_export(path: Path) -> bool:
    ending = encode(f"\n-- \n{_SIGNATURE}")
    return path.is_file() and path.read_bytes().rstrip().endswith(ending)
