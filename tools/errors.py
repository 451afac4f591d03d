"""Failures that the user can fix, reported without a traceback."""

import contextlib
import sys
from collections.abc import Iterable
from collections.abc import Iterator


class PatchSetError(Exception):
    """Its message says what is wrong and what to do."""


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except (PatchSetError, OSError) as error:
        sys.exit(f"error: {error}")


def listing(items: Iterable[str], limit: int = 8) -> str:
    """Formats `items` as indented lines, to follow a colon in a message."""
    lines = list(items)
    if len(lines) > limit:
        lines[limit:] = [f"... and {len(lines) - limit} more"]
    return "".join(f"\n  {line}" for line in lines)
