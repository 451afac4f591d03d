"""Runs the Python examples of the docs, and compares what they print."""

import re

import pytest

from integration_tests import checkouts

# An example, and the `text` block that follows it directly, if there is one.
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.S)
PAGES = ["README.md", "docs/guide.md", "docs/autotuning.md"]


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, tmp_path):
    examples = EXAMPLE.findall((checkouts.ROOT / page).read_text())
    assert examples
    script = "\nprint('<next>')\n".join(code for code, _ in examples)
    output = checkouts.python(
        *("-c", script),
        cwd=tmp_path,
        env={"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "PYTHONUTF8": 1},
    )
    printed = output.split("<next>\n")
    for (_, expected), actual in zip(examples, printed, strict=True):
        assert expected in actual
