"""The series as stored in patches/ and keras/."""

import dataclasses
from pathlib import Path

from tools.errors import PatchSetError
from tools.errors import listing
from tools.files import File
from tools.files import Files
from tools.files import decode
from tools.files import encode
from tools.files import read_files
from tools.patch import NAME
from tools.patch import Patch
from tools.patch import patch_path

ORDER_PATH = "patches/series"


@dataclasses.dataclass(frozen=True)
class Series:
    patches: list[Patch]
    added: Files  # Everything under keras/, in final form.

    @classmethod
    def load(cls, root: Path) -> "Series":
        stored = read_stored(root)
        names = parse_order(stored.get(ORDER_PATH))
        paths = [patch_path(name) for name in names]
        found = {path for path in stored if path.startswith("patches/")}
        _reject(
            set(paths) - found, f"{ORDER_PATH} names patches that are missing"
        )
        _reject(
            found - {ORDER_PATH, *paths},
            f"These patches are not listed in {ORDER_PATH}",
        )
        patches = [
            Patch.parse(name, decode(stored[path].content))
            for name, path in zip(names, paths)
        ]
        added = {path: stored[path] for path in sorted(stored.keys() - found)}
        _check_ownership(patches, added)
        return cls(patches, added)

    def to_stored(self, old_order: File | None) -> Files:
        """The files to store, keeping the comments of `old_order`."""
        stored = {
            patch.path: File(encode(patch.format())) for patch in self.patches
        }
        names = [patch.name for patch in self.patches]
        return self.added | stored | {ORDER_PATH: _reorder(old_order, names)}


def read_stored(root: Path) -> Files:
    """Reads the series' files without judging them."""
    return read_files(root, "keras") | {
        path: File(file.content)
        for path, file in read_files(root, "patches").items()
        if path == ORDER_PATH or path.endswith(".patch")
    }


def parse_order(order: File | None) -> list[str]:
    names: list[str] = []
    for number, line in enumerate(_lines(order), start=1):
        name = _name_on(line)
        if not name:
            continue
        if not NAME.fullmatch(name):
            raise PatchSetError(
                f"{ORDER_PATH}:{number}: {name!r} is not a patch name."
            )
        if name in names:
            raise PatchSetError(
                f"{ORDER_PATH}:{number}: {name} is listed twice."
            )
        names.append(name)
    return names


def _lines(order: File | None) -> list[str]:
    content = order.content if order else b""
    return decode(content).removeprefix("\ufeff").splitlines()


def _name_on(line: str) -> str:
    return line.partition("#")[0].strip().removesuffix(".patch")


def _reorder(order: File | None, names: list[str]) -> File:
    if order and parse_order(order) == names:
        return order
    # A comment moves with the patch below it; the opening ones stay on top.
    opening: list[str] = []
    pending: list[str] = []
    entries: dict[str, list[str]] = {}
    for line in _lines(order):
        if name := _name_on(line):
            entries[name], pending = [*pending, line], []
        else:
            (pending if entries else opening).append(line)
    listed = [
        line for name in names for line in entries.get(name, [f"{name}.patch"])
    ]
    lines = opening + listed + pending
    return File(encode("".join(f"{line}\n" for line in lines)))


def _check_ownership(patches: list[Patch], added: Files) -> None:
    owners: dict[str, str] = {}
    for patch in patches:
        for path in patch.adds:
            if path in owners:
                raise PatchSetError(
                    f"{path} is added by both {owners[path]} and {patch.path}."
                )
            owners[path] = patch.path
        _reject(
            set(patch.adds) - added.keys(),
            f"{patch.path} adds files that are missing from keras/",
        )
    _reject(
        added.keys() - owners.keys(),
        "No patch owns these files. Delete them, or give each an 'Adds:' line "
        "in a patch",
    )


def _reject(paths: set[str], problem: str) -> None:
    if paths:
        raise PatchSetError(f"{problem}:{listing(sorted(paths))}")
