"""Shortens a framework's error to a line that is fit to publish."""

import re

_LIMIT = 400


class CallFailed(Exception):
    """A request raised an error. The worker can still serve others."""


def summarize(error: BaseException) -> str:
    return f"{type(error).__name__}: {tidy(str(error))}"


def tidy(message: str) -> str:
    """Drops colours, stack frames and this machine's directories."""
    text = re.sub(r"\x1b\[\d+m", "", message)
    text = text.partition("Arguments received by")[0]
    # TensorFlow puts the stack before the reason.
    text = re.sub(r'(?m)^\s*File ".*$', "", text)
    text = " ".join(re.sub(r"(?<![\w.])/(?:[^\s/]+/)+", "", text).split())
    if len(text) > _LIMIT:
        text = f"{text[: _LIMIT // 2]} ... {text[-_LIMIT // 2 :]}"
    return text
