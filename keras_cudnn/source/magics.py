"""Turns IPython's syntax into Python, and keeps each line and column."""

import contextlib
import re
import tokenize

# These cell magics leave the rest of the cell to Python.
_WRAPPERS = "capture|debug|memit|prun|px|time|timeit|wandb"
_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]*%%(\w+)(.*)")
# IPython runs these without their `%`, unless the line assigns to the name.
_COMMANDS = (
    "cat|cd|conda|cp|env|load_ext|ls|mamba|matplotlib|mkdir|mv|pip3?|pylab|"
    "rm|rmdir|run|uv"
)
_ESCAPE = re.compile(
    rf"[!%?]|(?:{_COMMANDS})[ \t]+[^\s=(\[]|[\w.*]+\?\??\s*(?:#.*)?$"
)
_CAPTURE = re.compile(r"[\w., \t]+=[ \t]*(?=[!%])")
_TIMED = re.compile(r"%time[ \t]+(?=\w)(?!(?:async|for|if|while|with)\b)")
_LOADS_NAMES = re.compile(r"%?run\s|%store\s+-r")


def is_other_language(cell: str) -> bool:
    """Whether the cell starts with a magic such as `%%bash`."""
    magic = _CELL_MAGIC.match(cell)
    is_python = magic and re.fullmatch(_WRAPPERS, magic[1])
    return bool(magic) and not (is_python or is_own_program(cell))


def is_own_program(cell: str) -> bool:
    """Whether the cell is a script, which shares no names with the others."""
    if not (magic := _CELL_MAGIC.match(cell)):
        return False
    if magic[1] in ("file", "writefile"):
        return magic[2].strip(" \t'\"").endswith(".py")
    return magic[1] in ("python", "python3")


def to_python(code: str) -> str:
    """Replaces each statement that is a magic or a shell command."""
    lines = code.split("\n")
    done: list[str] = []
    # A `%` is no magic inside a string or brackets, or after a backslash.
    starts_statement = True
    continues_magic = False

    def read_line() -> str:
        nonlocal starts_statement, continues_magic
        if len(done) == len(lines):
            return ""
        line = original = lines[len(done)]
        if continues_magic:
            line = ""
        elif starts_statement and line.strip()[:1] not in ("", "#"):
            starts_statement = False
            line = _replace(line)
        is_replaced = continues_magic or line != original
        continues_magic = is_replaced and original.endswith("\\")
        done.append(line)
        return f"{line}\n"

    # The parser reports the same fault later, in better words.
    with contextlib.suppress(SyntaxError, tokenize.TokenError, UnicodeError):
        for token in tokenize.generate_tokens(read_line):
            starts_statement |= token.type == tokenize.NEWLINE
    return "\n".join(done + lines[len(done) :])


def _replace(line: str) -> str:
    statement = line.lstrip()
    indent = line[: len(line) - len(statement)]
    if (timed := _TIMED.match(statement)) and not line.endswith("\\"):
        return indent + "0;".ljust(timed.end()) + statement[timed.end() :]
    if capture := _CAPTURE.match(statement):
        return f"{indent}{capture[0]}unknown"
    if _LOADS_NAMES.match(statement) and _ESCAPE.match(statement):
        return f"{indent}from unknown import *"
    return f"{indent}pass" if _ESCAPE.match(statement) else line
