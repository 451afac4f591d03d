"""Small pieces of wording that the parts of the report share."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def join(phrases: Iterable[str]) -> str:
    """Returns "a, b and c", with each phrase once."""
    *others, last = dict.fromkeys(phrases)
    return f"{', '.join(others)} and {last}" if others else last
