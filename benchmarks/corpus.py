"""Real text without a download: the standard library's docstrings."""

import ast
import collections
import functools
import random
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tools.errors import PatchSetError

PACKAGES = ("asyncio", "email", "logging", "unittest")
_WORDS_PER_SENTENCE = range(4, 41)
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


class Corpus(NamedTuple):
    """Sentences as word ids from 1, labelled with their package's index."""

    sentences: list[list[int]]
    labels: list[int]
    vocabulary_size: int


@functools.cache
def load_corpus(size: int) -> Corpus:
    # Keyed by sentence, so that none is both trained on and held out.
    label_of = {
        words: label
        for label, package in enumerate(PACKAGES)
        for words in _sentences(package)
    }
    if not label_of:
        raise PatchSetError(
            "The 'fit' section needs the standard library's source files."
        )
    chosen = random.Random(0).sample(list(label_of), min(size, len(label_of)))
    counts = collections.Counter(word for words in chosen for word in words)
    ids = {word: i for i, (word, _) in enumerate(counts.most_common(), 1)}
    return Corpus(
        [[ids[word] for word in words] for words in chosen],
        [label_of[words] for words in chosen],
        len(ids) + 1,
    )


def _sentences(package: str) -> Iterator[tuple[str, ...]]:
    directory = Path(sysconfig.get_path("stdlib"), package)
    for path in sorted(directory.glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if not isinstance(node, _DOCUMENTED):
                continue
            for sentence in re.split(r"\.\s", ast.get_docstring(node) or ""):
                words = tuple(re.findall("[a-z]+", sentence.lower()))
                if len(words) in _WORDS_PER_SENTENCE:
                    yield words
