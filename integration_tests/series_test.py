"""The real series, applied with plain git as an upstream maintainer would."""

import os
import re
import subprocess
import sys

import pytest

from integration_tests import checkouts
from integration_tests.checkouts import PROJECT
from integration_tests.checkouts import ROOT
from integration_tests.checkouts import git
from tools import series
from tools.project import IMPORT_SHIM
from tools.project import unpack

BACKENDS = ("tensorflow", "jax", "torch", "numpy")
NAMES = [patch.stem for patch in PROJECT.patches]
TESTS_FAILED, NOTHING_COLLECTED = "1\n", "5\n"
TESTS = "*_test.py"
# In `prefixes`, a test whose file is unchanged runs once in this many patches.
TURNS = 24
WITHOUT_TESTS = f":(exclude){TESTS}"
TOPIC = re.compile(r"^\| ([\w ]+) \| (\d+)(?:–(\d+))? \| ([\w, ]+) \|", re.M)
# The cover letter's table: each topic's patches, and the topics that it needs.
TOPICS = {
    topic: (NAMES[int(first) - 1 : int(last or first)], needs.split(", "))
    for topic, first, last, needs in TOPIC.findall(
        (ROOT / "patches/README.md").read_text()
    )
}
FIXES = TOPICS["Fixes"][0]
on_each_backend = pytest.mark.parametrize(
    "backend", BACKENDS, ids="on_{}".format
)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """The release after `git am`, with each patch's name as a tag."""
    tree = tmp_path_factory.mktemp("tree")
    unpack(PROJECT, tree)
    checkouts.commit_everything(tree)
    git(tree, "tag", "release")
    git(tree, "am", *PROJECT.patches)
    commits = git(tree, "rev-list", "--reverse", "release..").split()
    for name, commit in zip(NAMES, commits, strict=True):
        git(tree, "tag", name, commit)
    (tree / "keras/__init__.py").write_text(IMPORT_SHIM)
    return tree


@pytest.fixture(scope="module")
def run_tests(tree):
    """Runs tests after a patch, with Keras's own pytest settings.

    Fails if one of them does, and returns False if all were skipped. With
    `may_fail`, it returns whether one failed.
    """
    log = tree / ".git/pytest.log"
    settings = {
        "PYTHONPATH": f"{tree}:{ROOT}",
        # Most files and most JAX programs are the same as in the run before,
        # so keep what Python and JAX have compiled.
        "PYTHONDONTWRITEBYTECODE": "",
        "JAX_COMPILATION_CACHE_DIR": str(tree / ".git/jax-cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
    }
    server = subprocess.Popen(
        [sys.executable, "-m", "integration_tests.forking_pytest", log],
        cwd=tree,
        env=os.environ | settings,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def run_tests(name, backend, tests, may_fail=False):
        git(tree, "checkout", name)
        options = "-p integration_tests.markers -o addopts= -q --tb=short"
        print(backend, options, *tests, file=server.stdin, flush=True)
        status, output = server.stdout.readline(), log.read_text()
        assert f"Imported {tree / 'keras/__init__.py'} on {backend}" in output
        if may_fail and status == TESTS_FAILED:
            return True
        assert status in ("0\n", NOTHING_COLLECTED), output
        if may_fail:
            return False
        return re.search(r"\d+ passed", output) is not None

    with server:
        yield run_tests


def added_lines(tree, name, pathspec):
    """Maps each file that a patch adds or changes to its new lines' count."""
    rows = git(
        *(tree, "diff", "--numstat", "--no-renames", "--diff-filter=d"),
        *(f"{name}^", name, "--", pathspec),
    )
    fields = (row.split("\t") for row in rows.splitlines())
    return {path: int(added) for added, _, path in fields}


def test_keras_directory_mirrors_what_the_series_adds(tree):
    git(tree, "checkout", NAMES[-1])
    added = git(
        *(tree, "diff", "--name-only", "--no-renames", "--diff-filter=A"),
        *("release", "HEAD", "--", "keras"),
    )
    expected = {path: (tree / path).read_bytes() for path in added.split("\n")}
    mirror = series.read_files(ROOT, "keras")
    assert series.differences(mirror, expected) == []


def test_keras_diff_holds_the_edits_of_the_series(tree):
    git(tree, "checkout", NAMES[-1])
    assert (ROOT / series.EDITS).read_bytes() == series.edits(tree)


def test_each_patch_is_small(tree):
    # The first patch is judged by reading, and a limit would only cramp it.
    sizes = {
        name: sum(added_lines(tree, name, WITHOUT_TESTS).values())
        for name in NAMES[1:]
    }
    assert {name: size for name, size in sizes.items() if size > 500} == {}


@on_each_backend
def test_first_patch_passes_its_tests(tree, run_tests, backend):
    assert run_tests(NAMES[0], backend, added_lines(tree, NAMES[0], TESTS))


def likely_backends(tree, name):
    """The backends, starting with the one that a patch changes most."""
    paths = added_lines(tree, name, "keras")
    return sorted(
        ("torch", "jax", "tensorflow"),
        key=lambda backend: -sum(paths[p] for p in paths if backend in p),
    )


def apply_to_release(tree, names):
    """Returns the commit that has only these patches."""
    git(tree, "checkout", "release")
    git(tree, "am", *(ROOT / "patches" / f"{name}.patch" for name in names))
    return git(tree, "rev-parse", "HEAD")


def passes_a_sample(tree, run_tests, name, commit):
    # A patch with no tests of its own must at least keep the first's passing.
    tests = added_lines(tree, name, TESTS) or added_lines(tree, NAMES[0], TESTS)
    return any(
        run_tests(commit, backend, ["--sample=3", *tests])
        for backend in likely_backends(tree, name)
    )


# After the last patch the tree is the wheel, which the backends' jobs test.
@pytest.mark.parametrize("name", [n for n in NAMES[1:-1] if n not in FIXES])
def test_patch_passes_a_sample_of_its_tests(tree, run_tests, name):
    assert passes_a_sample(tree, run_tests, name, name)


@pytest.mark.parametrize("name", FIXES)
def test_fix_stands_alone_with_a_test_that_needs_it(tree, run_tests, name):
    tests, fixed = (
        added_lines(tree, name, TESTS),
        apply_to_release(tree, [name]),
    )
    git(tree, "checkout", "release")
    git(tree, "checkout", fixed, "--", *tests)
    git(tree, "commit", "--message", "Only the tests")
    unfixed = git(tree, "rev-parse", "HEAD")
    for backend in likely_backends(tree, name):
        if run_tests(unfixed, backend, ["-x", *tests], may_fail=True):
            assert run_tests(fixed, backend, tests)
            return
    pytest.fail("Its tests pass without it.")


def test_cover_letter_lists_each_patch_once():
    assert [name for names, _ in TOPICS.values() for name in names] == NAMES


def needed_by(topic):
    names, needs = TOPICS[topic]
    earlier = [needed_by(each) for each in needs if each != "nothing"]
    return sorted(set(names).union(*earlier))


@pytest.mark.parametrize(
    "topic",
    # Where a topic needs all that comes before it, the tests above cover it.
    [t for t in TOPICS if needed_by(t) != NAMES[: len(needed_by(t))]],
)
def test_topic_needs_only_what_the_cover_letter_says(tree, run_tests, topic):
    names = needed_by(topic)
    commit = apply_to_release(tree, names)
    assert passes_a_sample(tree, run_tests, names[-1], commit)


def all_tests(tree, name):
    files = git(tree, "ls-tree", "-r", "--name-only", name).splitlines()
    return [file for file in files if file.endswith("_test.py")]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", NAMES)
@on_each_backend
def test_prefix_passes_its_tests_and_a_share(tree, run_tests, name, backend):
    """Imports every test file, and runs in full those that the patch edits."""
    options = [f"--whole={file}" for file in added_lines(tree, name, TESTS)]
    # These run on every backend, so a turn that only skips tests is a fault.
    options.append("--whole=keras/src/backend/common/cudnn_test.py")
    options.append(f"--turn={NAMES.index(name)}/{TURNS}")
    assert run_tests(name, backend, options + all_tests(tree, name))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", NAMES)
@on_each_backend
def test_prefix_passes_every_test(tree, run_tests, name, backend):
    assert run_tests(name, backend, all_tests(tree, name))
