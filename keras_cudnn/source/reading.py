"""Reads a script or a notebook, and parses its code."""

import ast
import bisect
import contextlib
import dataclasses
import functools
import io
import json
import os
import re
import stat
import tokenize
import warnings
from importlib.util import decode_source
from typing import NamedTuple

from keras_cudnn.source import keras_names
from keras_cudnn.source import magics

SUFFIXES = (".py", ".pyw", ".ipynb")
MAX_FILE_MIB = 512
MAX_CODE_MIB = 4

_IGNORE = re.compile(r"#\s*keras-cudnn:\s*ignore\b")
_ASSIGNMENT = r"\s*+([\w, ]++)(?:\[[^=]*+|[-+*/])?=(?!=)"
_LONG_IMPORT = re.compile(
    r"^[ \t]*+from [\w.]++ import(?: *+\([^()]*+\)|(?:[\w, \t]*+\\\n)++.*)",
    re.MULTILINE,
)
# Version 3 of the notebook format also had headings.
_TEXT_CELLS = ("heading", "markdown", "raw")
_TOO_DEEP = "its code is nested more deeply than Python's parser allows."


class UnreadableSourceError(Exception):
    """A file is missing, damaged or over a limit. The message says which."""


class Place(NamedTuple):
    """Each counts from 1. A script has no cell."""

    cell: int | None
    line: int
    column: int


@dataclasses.dataclass
class Program:
    """Cells that share their names, as if they were one script."""

    body: list[ast.stmt] = dataclasses.field(default_factory=list)
    lines: list[str] = dataclasses.field(default_factory=list)
    ignored_lines: set[int] = dataclasses.field(default_factory=set)
    # For each cell: how many lines come before it, and its number.
    cells: list[tuple[int, int | None]] = dataclasses.field(
        default_factory=list
    )
    # Where a cell does not parse, and why.
    faults: list[tuple[Place, str]] = dataclasses.field(default_factory=list)

    def place_of(self, node: ast.expr) -> Place:
        index = bisect.bisect_left(self.cells, node.lineno, key=lambda c: c[0])
        offset, cell = self.cells[index - 1]
        line, column = self.lines[node.lineno - 1], node.col_offset
        # The parser counts bytes, and editors count characters.
        column -= bisect.bisect_left(_continuation_bytes(line), column)
        return Place(cell, node.lineno - offset, column + 1)

    def add(self, cell: int | None, code: str) -> None:
        offset, python = len(self.lines), code
        try:
            python, tree = _parse_cell(code)
        except (SyntaxError, ValueError) as error:
            self.faults.append(_fault(cell, error))
            tree = _parse("" if cell is None else _salvage(code))
        else:
            self.ignored_lines.update(offset + n for n in _ignored(python))
        self.body += (
            ast.increment_lineno(tree, offset) if offset else tree
        ).body
        self.cells.append((offset, cell))
        self.lines += python.split("\n")


@functools.lru_cache(maxsize=1)
def _continuation_bytes(line: str) -> list[int]:
    """Returns the offsets in UTF-8 at which no character starts."""
    return [byte.start() for byte in re.finditer(b"[\x80-\xbf]", line.encode())]


def is_source(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def read(path: str, parses_any: bool) -> list[Program]:
    """Unless `parses_any`, it skips code that mentions no recurrent layer."""
    data = _read_bytes(path)
    # Dropping zero bytes lets a file in UTF-16 be recognized, and then named.
    if not (parses_any or keras_names.may_mention(data.replace(b"\0", b""))):
        return []
    cells: dict[int | None, str]
    try:
        is_notebook = path.lower().endswith(".ipynb")
        cells = _cells(data) if is_notebook else {None: decode_source(data)}
    except (SyntaxError, UnicodeError, LookupError) as error:
        return [Program(faults=[_fault(None, error)])]
    if not (parses_any or any(map(keras_names.mentions, cells.values()))):
        return []
    _limit(sum(map(len, cells.values())), MAX_CODE_MIB, "of code")
    # Warnings about the user's code, such as a bad escape, are not ours.
    with warnings.catch_warnings(action="ignore"):
        return _programs(cells)


def _programs(cells: dict[int | None, str]) -> list[Program]:
    programs = [Program()]
    scripts: dict[str, Program] = {}
    for number, code in cells.items():
        if number and (script := magics.script_of(code)):
            name, appends = script
            if not (appends and name in scripts):
                scripts[name] = Program()
                programs.append(scripts[name])
            scripts[name].add(number, code)
        elif not (number and magics.is_other_language(code)):
            programs[0].add(number, code)
    return programs


def _read_bytes(path: str) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableSourceError("it is not a regular file.")
        _limit(status.st_size, MAX_FILE_MIB, "for a file")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise UnreadableSourceError(f"{error.strerror}.") from error


def _limit(size: int, mebibytes: int, what: str) -> None:
    if size > mebibytes * 2**20:
        raise UnreadableSourceError(
            f"it is over the limit of {mebibytes} MiB {what}. Split it, or "
            "leave it out of the check."
        )


def _cells(data: bytes) -> dict[int | None, str]:
    """Returns the Python cells. Like Ruff, it counts the others too."""
    try:
        notebook = json.loads(data)
        # Version 3 of the format has worksheets, and calls the code "input".
        sheets = notebook.get("worksheets") or [notebook]
        cells = [cell for sheet in sheets for cell in sheet["cells"]]
        kernel = (notebook.get("metadata") or {}).get("kernelspec") or {}
        if "python" not in (kernel.get("language") or "python").lower():
            return {}
        if odd := {cell["cell_type"] for cell in cells} - {
            "code",
            *_TEXT_CELLS,
        }:
            raise ValueError(f"a cell has the type {odd.pop()!r:.40}")
        return {
            number: _text(cell.get("source", cell.get("input")) or "")
            for number, cell in enumerate(cells, 1)
            if cell["cell_type"] == "code"
        }
    except RecursionError as error:
        raise UnreadableSourceError("its JSON is nested too deeply.") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UnreadableSourceError(
            f"it is not a Jupyter notebook ({type(error).__name__}: {error}). "
            "Look for a merge conflict, or save it again."
        ) from error


def _text(source: str | list[str]) -> str:
    """Returns a cell's code, with one kind of line ending."""
    return io.StringIO("".join(source), newline=None).read()


def _parse_cell(code: str) -> tuple[str, ast.Module]:
    """Returns the Python in `code`, and its tree."""
    with contextlib.suppress(SyntaxError):
        return code, _parse(code)
    # Scripts get this too, since Colab exports them with their magics.
    python = magics.to_python(code)
    try:
        return python, _parse(python)
    except IndentationError:
        if not python.lstrip("\n").startswith((" ", "\t")):
            raise
    # IPython also runs a cell that is indented as a whole.
    try:
        tree = _parse(f"if 1:\n{python}")
    except SyntaxError as error:
        error.lineno = (error.lineno or 2) - 1
        raise
    ast.increment_lineno(tree, -1)
    return python, tree


def _parse(code: str) -> ast.Module:
    try:
        return ast.parse(code)
    except (MemoryError, RecursionError) as error:
        raise UnreadableSourceError(_TOO_DEEP) from error
    except SyntaxError as error:
        if error.msg.startswith(("too many nested", "too many levels")):
            raise UnreadableSourceError(_TOO_DEEP) from error
        raise


def _salvage(code: str) -> str:
    """Keeps a faulty cell's imports, and forgets the names that it assigns."""
    lines = []
    for line in _LONG_IMPORT.sub(_on_one_line, code).split("\n"):
        assignment = re.match(_ASSIGNMENT, line)
        if assignment:
            line = f"{assignment[1]} = unknown"
        elif not (line := line.lstrip()).startswith(("from ", "import ")):
            line = ""
        try:
            _parse(line)
        except (SyntaxError, ValueError):
            line = ""
        lines.append(line)
    return "\n".join(lines)


def _on_one_line(statement: re.Match[str]) -> str:
    """Joins the lines of an import, and keeps those below it in place."""
    joined = re.sub(r"(?:#.*|\\)?\n", " ", statement[0])
    return joined + "\n" * statement[0].count("\n")


def _fault(cell: int | None, error: Exception) -> tuple[Place, str]:
    if isinstance(error, SyntaxError):
        column = max(error.offset or 1, 1)
        return Place(cell, error.lineno or 1, column), error.msg
    return Place(cell, 1, 1), str(error)


def _ignored(python: str) -> list[int]:
    """Returns the lines that have the comment `# keras-cudnn: ignore`."""
    if not _IGNORE.search(python):
        return []
    return [
        token.start[0]
        for token in tokenize.generate_tokens(io.StringIO(python).readline)
        if token.type == tokenize.COMMENT and _IGNORE.search(token.string)
    ]
