"""The format of patches/NAME.patch."""

import dataclasses
import re

from tools.errors import PatchSetError

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
# No line of a diff starts with "=", so the last such line is the real one
# whatever the description quotes.
_SEPARATOR = "=== changes ==="
_ADDS = "Adds: "


@dataclasses.dataclass(frozen=True)
class Patch:
    name: str
    description: str
    adds: tuple[str, ...]
    hunks: str

    @property
    def path(self) -> str:
        return patch_path(self.name)

    @classmethod
    def parse(cls, name: str, text: str) -> "Patch":
        path = patch_path(name)
        text = text.removeprefix("\ufeff")
        if f"{_SEPARATOR}\r\n" in text:
            text = text.replace("\r\n", "\n")
        description, found, changes = f"\n{text}".rpartition(
            f"\n{_SEPARATOR}\n"
        )
        if not found:
            raise PatchSetError(f"{path} lacks the line '{_SEPARATOR}'.")
        if not description.strip():
            raise PatchSetError(f"{path} has no description.")
        header, *diffs = re.split(r"(?m)^(?=diff --git )", changes)
        adds = []
        for line in filter(None, map(str.strip, header.splitlines())):
            if not line.startswith(_ADDS):
                raise PatchSetError(
                    f"{path}: expected '{_ADDS}PATH' or 'diff --git', "
                    f"got {line!r}."
                )
            adds.append(line.removeprefix(_ADDS).strip())
        if not adds and not diffs:
            raise PatchSetError(f"{path} changes nothing.")
        return cls(name, description.strip(), tuple(adds), "".join(diffs))

    def format(self) -> str:
        adds = "".join(f"{_ADDS}{path}\n" for path in self.adds)
        changes = "\n".join(filter(None, [adds, self.hunks]))
        return f"{self.description}\n\n{_SEPARATOR}\n{changes}"


def patch_path(name: str) -> str:
    return f"patches/{name}.patch"
