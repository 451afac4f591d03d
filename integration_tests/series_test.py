"""The real series, exported and applied as an upstream maintainer would."""

import pytest

from integration_tests import checkouts
from integration_tests.checkouts import PROJECT
from integration_tests.checkouts import ROOT
from integration_tests.checkouts import git
from tools.export import export_series
from tools.files import is_test
from tools.series import Series
from tools.wheel import build_wheel

BACKENDS = ("tensorflow", "jax", "torch", "numpy")
NAMES = [patch.name for patch in Series.load(ROOT).patches]
FIRST_PATCH_LINE_LIMIT = 700
# The main run covers the whole series.
PREFIXES = [(name, backend) for name in NAMES[:1] for backend in BACKENDS] + [
    (name, "torch") for name in NAMES[1:-1]
]
RUN_TESTS = """\
import sys, keras, pytest
print("Imported", keras.__file__, "on", keras.backend.backend())
sys.exit(pytest.main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """The release after `git am`, with a tag for each patch."""
    tree = tmp_path_factory.mktemp("tree")
    checkouts.unpack_release(tree)
    git(tree, "tag", "stock")
    patches = export_series(PROJECT, tmp_path_factory.mktemp("export"))
    for name, patch in zip(NAMES, sorted(patches), strict=True):
        git(tree, "am", patch)
        git(tree, "tag", f"after-{name}")
    return tree


def test_export_equals_the_wheel(tree, tmp_path):
    git(tree, "checkout", f"after-{NAMES[-1]}")
    applied = {
        path.replace("keras/api/", "keras/"): (tree / path).read_bytes()
        for path in git(tree, "ls-files", "keras").splitlines()
        if not is_test(path)
    }
    wheel = checkouts.wheel_contents(build_wheel(PROJECT, tmp_path))
    assert applied == checkouts.package_only(wheel)


def test_first_patch_is_small(tree):
    statistics = git(
        *(tree, "diff", "--numstat", "stock", f"after-{NAMES[0]}"),
        *("--", ":(exclude)*_test.py"),
    )
    added = sum(int(line.split()[0]) for line in statistics.splitlines())
    assert 0 < added <= FIRST_PATCH_LINE_LIMIT, statistics


@pytest.mark.parametrize("last_patch, backend", PREFIXES)
def test_prefix_passes_its_own_tests(tree, last_patch, backend):
    git(tree, "checkout", f"after-{last_patch}")
    tests = git(tree, "ls-files", "*_test.py").splitlines()
    assert tests
    # In the tree, pytest uses Keras's own settings, as upstream's CI would.
    output = checkouts.python(
        *("-c", RUN_TESTS, "-p", "integration_tests.markers"),
        *("-o", "addopts=", "-q", "--tb=short", *tests),
        cwd=tree,
        env={"KERAS_BACKEND": backend, "PYTHONPATH": f"{tree}:{ROOT}"},
    )
    assert f"Imported {tree / 'keras/__init__.py'} on {backend}" in output
    assert " passed" in output
