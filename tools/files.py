"""Sets of files, held in memory by their relative POSIX paths."""

import fnmatch
import os
from pathlib import Path
from typing import NamedTuple

# What interpreters, checkers, editors and file managers leave behind.
LITTER = (
    "__pycache__",
    "*.pyc",
    ".*_cache",
    ".hypothesis",
    ".coverage",
    ".ipynb_checkpoints",
    ".idea",
    ".vscode",
    ".DS_Store",
    ".*.sw?",
    ".#*",
    "*~",
)


class File(NamedTuple):
    content: bytes
    executable: bool = False


Files = dict[str, File]


def is_litter(path: str) -> bool:
    return any(fnmatch.filter(path.split("/"), pattern) for pattern in LITTER)


def is_test(path: str) -> bool:
    return path.endswith("_test.py")


def read_file(path: Path) -> File:
    return File(path.read_bytes(), bool(path.stat().st_mode & 0o100))


def read_files(root: Path, directory: str) -> Files:
    """Reads everything under `root / directory`, keyed relative to `root`."""
    files = {}
    for path in sorted((root / directory).rglob("*")):
        name = path.relative_to(root).as_posix()
        if path.is_file() and not is_litter(name):
            files[name] = read_file(path)
    return files


def write_files(root: Path, files: Files) -> None:
    for name, file in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.content)
        path.chmod(0o755 if file.executable else 0o644)


def write_atomically(path: Path, content: bytes) -> None:
    """Readers of `path` see either none or all of `content`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def decode(content: bytes) -> str:
    """Decodes so that `encode` restores the bytes, even if not UTF-8."""
    return content.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
