"""Runs the Python examples of the docs, and compares what they print."""

import re

import pytest

from integration_tests import checkouts

# An example, and the `text` block that follows it directly, if there is one.
EXAMPLE = r"```{fence}\n(.*?)```\n(?:\n```text\n(.*?)```)?"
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
    script = "\nprint('<next>')\n".join(code for code, _ in examples)
    output = checkouts.python(
        *("-c", script),
        cwd=tmp_path,
        env={"KERAS_BACKEND": backend, "JAX_PLATFORMS": "cpu", "PYTHONUTF8": 1},
    )
    printed = output.split("<next>\n")
    for (_, expected), actual in zip(examples, printed, strict=True):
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
