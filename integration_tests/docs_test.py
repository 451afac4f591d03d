"""Runs the Python examples of the docs, and compares what they print."""

import re

import pytest

from integration_tests import checkouts
from keras_cudnn import rules

# An example, and the `text` block that follows it directly, if there is one.
EXAMPLE = r"```(?:{fence}|(sh {fence}))\n(.*?)```\n(?:\n```text\n(.*?)```)?"
# A block marked `sh python` is a command, which runs among those examples.
COMMAND = """
import shlex, keras_cudnn.__main__
assert keras_cudnn.__main__.main(shlex.split({!r})[1:]) == 0
"""
RUNS = [
    ("README.md", "python", "jax"),
    ("docs/guide.md", "python", "jax"),
    ("docs/guide.md", "python tensorflow", "tensorflow"),
]


@pytest.mark.parametrize("page, fence, backend", RUNS)
def test_examples(page, fence, backend, tmp_path):
    text = (checkouts.ROOT / page).read_text()
    examples = re.findall(EXAMPLE.format(fence=fence), text, re.S)
    assert examples
    parts = (COMMAND.format(c) if is_sh else c for is_sh, c, _ in examples)
    script = "\nprint('<next>')\n".join(parts)
    output = checkouts.python(
        *("-c", script),
        cwd=tmp_path,
        env={"KERAS_BACKEND": backend, "JAX_PLATFORMS": "cpu", "PYTHONUTF8": 1},
    )
    printed = output.split("<next>\n")
    for (*_, expected), actual in zip(examples, printed, strict=True):
        assert expected in actual


def test_links_lead_to_files():
    pages = [*checkouts.ROOT.glob("*.md"), *checkouts.ROOT.glob("docs/*.md")]
    targets = [
        page.parent / link
        for page in pages
        for link in re.findall(r"\]\(([^#)]+)", page.read_text())
    ]
    assert targets
    assert [target for target in targets if not target.exists()] == []


def documented_blockers():
    """Maps each code in docs/blockers.md to the rest of its row."""
    text = (checkouts.ROOT / "docs/blockers.md").read_text()
    rows = re.findall(r"(?m)^\| (`[^|]*) \|(.*)", text.split("## What runs")[0])
    return {
        code: rest for codes, rest in rows for code in re.findall(r"\w+", codes)
    }


def test_each_rule_is_documented_with_its_value_and_cost():
    with rules.without_framework():
        from keras.src.backend.common.cudnn_rules import RULES
    for rule in RULES:
        row = documented_blockers()[rule.argument]
        assert f"`{rule.required!r}`" in row
        assert rule.cost.words.lower() in row.lower()
        assert ("Only training" in row) == rule.only_in_training


def test_each_other_code_is_documented():
    code = "".join(
        path.read_text()
        for path in (checkouts.ROOT / "keras").rglob("*.py")
        if not path.stem.endswith("_test")
    )
    code += (checkouts.ROOT / "keras.diff").read_text()
    used = set(re.findall(r'Blocker\(\s*"\w+",\s*"(\w+)"', code))
    assert "no_gpu" in used
    assert used - documented_blockers().keys() == set()
