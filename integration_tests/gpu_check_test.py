"""What shell/gpu.sh refuses. `shell/gpu.sh --simulate` rehearses the rest."""

import sys
import time

import pytest

from gpu_check import bundle
from gpu_check import verdict
from gpu_check.processes import Answer
from gpu_check.processes import Launcher
from integration_tests.checkouts import PROJECT
from integration_tests.checkouts import ROOT
from integration_tests.checkouts import run
from tools.errors import PatchSetError

PYTEST = ("pytest", "-p", "gpu_check.plugin")
PASSES = "def test_one(): pass\n"


def launch(directory, *command, seconds=300):
    environment = {
        "PYTHONPATH": str(ROOT),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    launcher = Launcher(directory, environment, time.monotonic() + seconds)
    return launcher.run(("numpy", *command))


def test_without_a_gpu_it_says_so_and_fails(tmp_path):
    output = run(
        *(ROOT / "shell/gpu.sh", "--backends", "jax", "--output", "gpu.json"),
        cwd=tmp_path,
        env={"PYTHON": sys.executable, "JAX_PLATFORMS": "cpu"},
        succeeds=False,
    )
    assert "finds no NVIDIA GPU" in output
    assert not list(tmp_path.iterdir())


def test_without_a_framework_it_fails(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    environment = {"PYTHON": tmp_path / "bin/python"}
    output = run(ROOT / "shell/gpu.sh", env=environment, succeeds=False)
    assert "has no jax or tensorflow or torch" in output


@pytest.mark.parametrize(
    "source, problem",
    [
        (PASSES + "def test_two(): pytest.skip('JAX only')", None),
        (PASSES + "def test_two(): pytest.skip('Needs a GPU')", "Needs a GPU"),
        (PASSES + "def test_two(): assert 1 == 2", "1 == 2"),
        (PASSES + "def test_two(): os._exit(0)", "exited with 0"),
        (PASSES + "pytest.importorskip('absent')", "absent"),
        ("def test_one(): pytest.skip('JAX only')", "No test passed"),
        (
            "class Test(unittest.TestCase):\n"
            "    def test(self):\n"
            "        with self.subTest(): self.fail('inner')",
            "inner",
        ),
    ],
)
def test_only_tests_that_ran_can_pass(tmp_path, source, problem):
    header = "import os, pytest, unittest\n"
    (tmp_path / "a_test.py").write_text(header + source)
    problems = verdict.judge_tests(launch(tmp_path, *PYTEST))["problems"]
    assert problem in str(problems) if problem else not problems


def test_what_is_unfinished_fails(tmp_path):
    (tmp_path / "endless.py").write_text("import signal; signal.pause()")
    (answer,) = launch(tmp_path, "endless", seconds=0)
    assert "ran out of time" in verdict.judge_traces(answer)["problems"][0]


def test_a_benchmark_on_the_cpu_fails():
    row = {"labels": {"cell": "GRU"}, "passed": True, "device": "cpu"}
    result = verdict.judge_timings(Answer([row]), "gpu")
    assert result["problems"] == ["GRU ran on the cpu."]


@pytest.mark.parametrize(
    "stamp, problem",
    [
        (f"3.0 {PROJECT.digest()}", "is for Python 3.0"),
        (f"{bundle.THIS_PYTHON} other", "differs from patches/"),
    ],
    ids=["python", "patches"],
)
def test_a_bundle_made_for_something_else(tmp_path, stamp, problem):
    (tmp_path / "stamp").write_text(stamp)
    with pytest.raises(PatchSetError, match=problem):
        bundle.environment(PROJECT, tmp_path)
