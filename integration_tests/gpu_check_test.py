"""shell/gpu.sh, and the notebook cell of docs/gpu.md that runs it.

The whole rehearsal takes minutes, so it runs only with `-m exhaustive`.
"""

import argparse
import json
import os
import re
import sys
import time
from pathlib import Path

import pytest

from benchmarks.results import Row
from gpu_check import __main__ as command
from gpu_check import bundle
from gpu_check import markdown
from gpu_check import verdict
from gpu_check.processes import Answer
from gpu_check.processes import Launcher
from integration_tests import checkouts
from integration_tests.checkouts import PROJECT
from integration_tests.checkouts import ROOT
from integration_tests.checkouts import run
from tools.errors import PatchSetError

PYTEST = ("pytest", "-p", "gpu_check.plugin")
PASSES = "def test_one(): pass\n"
(CELL,) = re.findall(
    r"```bash\n%%bash\n(.*?)```", (ROOT / "docs/gpu.md").read_text(), re.S
)
TRACES = [
    {"forward": ["rnn"], "backward": ["rnn_backward"]},
    {"forward": [], "backward": []},
]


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


def run_cell(directory, options, **keywords):
    """Fills in the cell's two variables, and runs it on a copy of this tree."""
    source = directory / "source"
    checkouts.copy_from_root(
        source,
        *("benchmarks", "gpu_check", "integration_tests", "patches", "shell"),
        *("tools", "pyproject.toml", "setup.cfg", ".gitignore"),
    )
    checkouts.commit_everything(source)
    cell = CELL.replace('REPOSITORY=""', f'REPOSITORY="{source.as_uri()}"')
    cell = cell.replace('OPTIONS="', f'OPTIONS="{options} ')
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = {"PATH": path, "PYTHON": "", "JAX_PLATFORMS": "cpu"}
    return run("bash", "-c", cell, cwd=directory, env=settings, **keywords)


def test_the_cell_asks_for_the_url(tmp_path):
    output = run("bash", "-c", CELL, cwd=tmp_path, succeeds=False)
    assert "Fill in the git URL" in output


def test_the_cell_installs_what_the_check_needs_and_starts_it(tmp_path):
    assert set(command.NEEDS.values()) <= set(CELL.split())
    output = run_cell(tmp_path, "--backends jax", succeeds=False)
    assert "finds no NVIDIA GPU" in output


@pytest.mark.exhaustive
@pytest.mark.parametrize("backend", bundle.BACKENDS)
def test_the_cell_rehearses_on_a_simulated_gpu(tmp_path, backend):
    output = run_cell(tmp_path, f"--simulate --backends {backend}")
    table = (tmp_path / "keras-cudnn/build/gpu-simulated.md").read_text()
    assert output.endswith(table)
    assert table.startswith("### cuDNN check: SIMULATED GPU: passed")
    assert "The stand-in ran both passes" in table
    assert re.search(r"Bidirectional LSTM .*\d\.\d\d", table)


def test_a_run_that_is_cut_off_keeps_its_finished_stages(tmp_path, monkeypatch):
    def run_stage(launcher, stage, backend, simulate):
        if stage != "profiler":
            raise KeyboardInterrupt
        return {"traces": TRACES, "problems": []}

    frameworks = {"jax": {"version": "1", "gpu": None}}
    monkeypatch.setattr(command, "describe_frameworks", lambda *_: frameworks)
    monkeypatch.setattr(command, "use_bundle", lambda launcher, _: launcher)
    monkeypatch.setattr(command, "run_stage", run_stage)
    arguments = argparse.Namespace(
        simulate=True, minutes=1, backends=["jax"], output=tmp_path / "a.json"
    )
    with pytest.raises(KeyboardInterrupt):
        command.check(arguments, PROJECT, str(tmp_path))
    saved = json.loads(arguments.output.read_text())
    assert saved["result"] == "SIMULATED GPU: UNFINISHED"
    assert saved["frameworks"]["jax"]["profiler"]["traces"] == TRACES
    table = (tmp_path / "a.md").read_text()
    assert "proves nothing about cuDNN" in table
    assert "| not run | The stand-in ran both passes in 1 cases" in table


def test_the_table_marks_misses_and_failures():
    def row(mode, ratios, **failures):
        labels = {"cell": "GRU", "mask": "right", "shape": "1x2", "mode": mode}
        made = Row(labels, "gpu", ratios=ratios, failures=failures)
        made.details["runtime"] = {"build": "cudnn"}
        return vars(made)

    rows = [
        row("inference", {"build/stock": 1.1, "build/packed": 1.16}),
        row("training", {"build/packed": 1.15}, stock="AssertionError"),
    ]
    torch = {"version": "2", "gpu": "Card | 1", "cuda": "13\n0", "cudnn": 9} | {
        "profiler": {"traces": TRACES, "problems": []},
        "tests": {"passed": 3, "skipped": {"a": 2}, "problems": ["<b> failed"]},
        "benchmark": {"rows": rows, "problems": []},
    }
    document = {"result": "FAILED", "simulated": False, "keras": "3"}
    document |= {"patches": "abc", "machine": {"python": "3.12"}}
    table = markdown.render(document | {"frameworks": {"torch": torch}})
    assert "SIMULATED" not in table
    assert (
        r"| torch 2 | Card \| 1 | 13 0 | 9 | **FAILED** (3 passed, 2 skipped) "
        r"| cuDNN ran both passes in 1 cases (rnn, rnn\_backward)"
    ) in table
    assert "| 1x2 | cudnn | 1.10, it fails | **1.16**, 1.15 |" in table
    assert r"- torch tests: \<b\> failed" in table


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


def test_a_stage_that_runs_out_of_time_fails(tmp_path):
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
