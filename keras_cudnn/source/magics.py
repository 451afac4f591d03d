"""Turns IPython's syntax into Python, and keeps each line and column."""

import contextlib
import re
import tokenize

from keras_cudnn.source import keras_names

# These cell magics leave the rest of the cell to Python.
_WRAPPERS = "capture|debug|memit|prun|px|time|timeit|wandb"
# These leave it to another language, write it to a file, or do not run it.
_OTHERS = (
    "R|bash|cmd|file|html|HTML|javascript|js|latex|markdown|script|sh|shell|"
    "skip|sql|writefile"
)
# IPython fills in `{name}` and `$name`, which may hold the extension too.
_SCRIPT = re.compile(r"\.py$|\}$|\$\w+$")
_APPENDS = re.compile(r"(?:^|\s)(?:-a|--append)(?!\S)")
_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]*%%(\w+)(.*)")
# IPython runs these without their `%`, unless the line assigns to the name.
_COMMANDS = (
    "cat|cd|conda|cp|env|load_ext|ls|mamba|matplotlib|mkdir|mv|pip3?|pylab|"
    "reload_ext|rm|rmdir|run|tensorboard|uv"
)
_ESCAPE = re.compile(
    rf"[!%?]|(?:{_COMMANDS})[ \t]+[^\s=(\[]|[\w.*]+\?\??\s*(?:#.*)?$"
)
_CAPTURE = re.compile(r"[\w., \t]+=[ \t]*(?=[!%])")
_TIMED = re.compile(r"%time[ \t]+(?=\w)(?!(?:async|for|if|while|with)\b)")
_TIMED_VALUE = re.compile(r"%time[ \t]+(?=[\w.]+\()")
_LOADS_NAMES = re.compile(r"%?run\s|%store\s+-r")


def is_other_language(cell: str) -> bool:
    """Whether the cell starts with a magic such as `%%bash`."""
    magic = _CELL_MAGIC.match(cell)
    if not magic or re.fullmatch(_WRAPPERS, magic[1]):
        return False
    if re.fullmatch(_OTHERS, magic[1]):
        return True
    # An extension's magic, such as `%%pyspark`, is judged by what follows it.
    return not _uses_keras(cell)


def script_of(cell: str) -> tuple[str, bool] | None:
    """Returns a name if the cell is a script, with no names from the others.

    The flag says whether the cell continues an earlier script of that name.
    """
    if not (magic := _CELL_MAGIC.match(cell)):
        return None
    if magic[1] in ("python", "python3"):
        return "", False
    name, appends = _APPENDS.subn("", magic[2])
    name = name.strip(" \t'\"")
    if magic[1] not in ("file", "writefile") or not _SCRIPT.search(name):
        return None
    is_python = name.endswith(".py") or _uses_keras(cell)
    return (name, bool(appends)) if is_python else None


def _uses_keras(cell: str) -> bool:
    return keras_names.mentions(cell) or "keras" in cell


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
        value = statement[capture.end() :]
        if (timed := _TIMED_VALUE.match(value)) and not line.endswith("\\"):
            value = " " * timed.end() + value[timed.end() :]
            return f"{indent}{capture[0]}{value}"
        return f"{indent}{capture[0]}unknown"
    if _LOADS_NAMES.match(statement) and _ESCAPE.match(statement):
        return f"{indent}from unknown import *"
    return f"{indent}pass" if _ESCAPE.match(statement) else line
