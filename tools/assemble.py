"""Applies the series to the release: all at once, or commit by commit."""

import re
from collections.abc import Callable

from tools.errors import PatchSetError
from tools.files import Files
from tools.files import read_files
from tools.files import write_files
from tools.git import GitError
from tools.git import Repository
from tools.git import temporary_repository
from tools.patch import Patch
from tools.release import Release
from tools.series import Series


def patched_package(release: Release, series: Series) -> Files:
    """Everything under keras/ once the whole series is applied."""
    with temporary_repository() as repository:
        write_files(repository.path, release.files())
        for patch in series.patches:
            _change_keras_files(repository, release, series, patch)
        return read_files(repository.path, "keras") | series.added


def commit_release(repository: Repository, release: Release) -> None:
    write_files(repository.path, release.files())
    repository.commit_all(f"{release}\n")
    repository.run("tag", "release")


def commit_series(
    repository: Repository,
    release: Release,
    series: Series,
    message: Callable[[Patch], str],
) -> None:
    """Fills an empty repository: the release, then one commit per patch."""
    commit_release(repository, release)
    for patch, added in zip(series.patches, _added_after_each_patch(series)):
        _change_keras_files(repository, release, series, patch)
        write_files(repository.path, added)
        repository.commit_all(message(patch))


def _change_keras_files(
    repository: Repository, release: Release, series: Series, patch: Patch
) -> None:
    for path in patch.adds:
        if (repository.path / path).exists():
            raise PatchSetError(
                f"{patch.path} adds {path}, which {release} already has."
            )
    try:
        _apply(repository, patch, *_path_options("--exclude", series.added))
    except GitError as error:
        raise PatchSetError(
            f"{patch.path} does not apply to {release}:{error.details}"
        ) from None


def _added_after_each_patch(series: Series) -> list[Files]:
    """Recovers the added files' earlier forms by undoing later hunks."""
    if not series.added:
        return [{} for _ in series.patches]
    only_added = _path_options("--include", series.added)
    stages = []
    with temporary_repository() as repository:
        write_files(repository.path, series.added)
        for patch in reversed(series.patches):
            stages.append(read_files(repository.path, "keras"))
            try:
                # Less context lets a direct edit come close to a hunk.
                _apply(repository, patch, "--reverse", "-C1", *only_added)
            except GitError as error:
                raise PatchSetError(
                    f"{patch.path} does not match the files under "
                    f"keras/:{error.details}\nIf you edited lines that this "
                    "patch changes, undo that and make the edit with --edit."
                ) from None
            for path in patch.adds:
                (repository.path / path).unlink(missing_ok=True)
    return stages[::-1]


def _apply(repository: Repository, patch: Patch, *options: str) -> None:
    if patch.hunks:
        repository.run(
            "apply", "--whitespace=nowarn", *options, stdin=patch.hunks
        )


def _path_options(option: str, files: Files) -> list[str]:
    # Git reads these as glob patterns.
    escaped = (re.sub(r"[][*?\\]", r"\\\g<0>", path) for path in files)
    return [f"{option}={pattern}" for pattern in escaped]
