"""Writes the file of `--fix` whole or not at all, and harms no other."""

import contextlib
import errno
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from keras_cudnn.rules import CommandError


def check_path(source: Path, target: Path, force: bool) -> None:
    try:
        problem = _problem(source, target, force)
    except OSError as error:
        problem = str(error.strerror)
    if problem:
        raise _refusal(target, problem)


def _problem(source: Path, target: Path, force: bool) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        target.stat()  # Raises for a loop of links, or a name that is too long.
    if _is_same(source, target):
        return "it is the input, which is never overwritten"
    if any(_is_same(source, folder) for folder in _folders_above(target)):
        return "it is inside the input, which is never changed"
    if target.suffix != ".keras":
        return "its name must end in .keras"
    if target.is_dir():
        return "it is a folder"
    if not target.parent.is_dir():
        return "its folder does not exist"
    if os.path.lexists(target) and not force:
        return "it exists. Choose another name, or pass --force to replace it"
    return None


def _folders_above(path: Path) -> list[Path]:
    folder = path.parent.resolve()
    return [folder, *folder.parents]


def _is_same(a: Path, b: Path) -> bool:
    """Sees through symbolic links, hard links and other spellings."""
    return os.path.exists(a) and os.path.exists(b) and a.samefile(b)


@contextlib.contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """Yields a path in a private folder, which is removed whatever happens."""
    try:
        with (
            _unwinding_on_signals(),
            tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as tmp,
        ):
            yield Path(tmp, "draft.keras")
    except OSError as error:
        raise _refusal(target, error.strerror or str(error)) from error


def publish(draft: Path, source: Path, target: Path, force: bool) -> None:
    # An unzipped model's folder has permissions that no file should get.
    shutil.copymode(
        source / "config.json" if source.is_dir() else source, draft
    )
    with contextlib.suppress(PermissionError, AttributeError):
        os.chown(draft, -1, source.stat().st_gid)
    # Another program may have made the file in the meantime.
    check_path(source, target, force)
    os.replace(draft, target)


def is_full(error: BaseException) -> bool:
    """Whether the disk is at fault, and not the input."""
    codes = (errno.EDQUOT, errno.EFBIG, errno.ENOSPC)
    return isinstance(error, OSError) and error.errno in codes


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """By default, these signals end Python without running its clean-ups."""
    is_main = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        for number in signal.Signals if is_main else ():
            is_fatal = signal.getsignal(number) is signal.SIG_DFL
            if is_fatal and number.name in ("SIGHUP", "SIGTERM"):
                stack.callback(signal.signal, number, signal.SIG_DFL)
                signal.signal(number, lambda number, _: sys.exit(128 + number))
        yield


def _refusal(target: Path, problem: str) -> CommandError:
    return CommandError(f"Cannot write {str(target)!r}: {problem}.")
