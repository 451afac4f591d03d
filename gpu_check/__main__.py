"""Profiles, tests and times the series on an NVIDIA GPU.

It prints a Markdown table, and saves it beside a JSON file of the full results
after every stage. The exit status is 0 only if every stage passes on every
chosen framework.
"""

import argparse
import importlib.util
import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.machine import describe_machine
from gpu_check import bundle
from gpu_check import markdown
from gpu_check import verdict
from gpu_check.bundle import BACKENDS
from gpu_check.processes import Launcher
from tools.errors import PatchSetError
from tools.errors import exit_on_error
from tools.errors import listing
from tools.project import ROOT
from tools.project import Project

# The modules that the interpreter must have, each with its name for pip.
NEEDS = {"absl": "absl-py", "ml_dtypes": "ml-dtypes"} | {
    name: name for name in ("h5py", "hypothesis", "pytest", "rich", "scipy")
}
_ENVIRONMENT = {
    # The processes share one GPU.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # The user's settings must not change the results.
    "KERAS_RNN_AUTOTUNE": "0",
    "PYTEST_ADDOPTS": "",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}
# The tests compile thousands of tiny programs, and run each of them once.
_QUICK_XLA = "--xla_backend_optimization_level=0 --xla_gpu_autotune_level=0"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("shell/gpu.sh", description=__doc__)
    parser.add_argument(
        "--prepare",
        nargs="?",
        const=bundle.THIS_PYTHON,
        metavar="PYTHON_VERSION",
        help="only write build/gpu-bundle, for a later run with no network",
    )
    parser.add_argument(
        "--backends",
        nargs="+",
        choices=BACKENDS,
        help="default: those that are installed",
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="the JSON file (default: build/gpu.json, or "
        "build/gpu-simulated.json). The table gets the same name with .md",
    )
    parser.add_argument(
        "--minutes",
        type=float,
        default=7.75,
        help="a stage that is unfinished after this long fails "
        "(default: %(default)s)",
    )
    parser.add_argument(
        "--simulate",
        action="store_true",
        help="rehearse on a simulated GPU, which proves nothing about cuDNN",
    )
    return parser.parse_args()


def choose_backends(names: list[str] | None) -> list[str]:
    installed = [name for name in BACKENDS if importlib.util.find_spec(name)]
    if missing := set(names or installed or BACKENDS) - set(installed):
        raise PatchSetError(
            f"{sys.executable} has no {' or '.join(sorted(missing))}. Set "
            "PYTHON to an interpreter whose framework is built for CUDA."
        )
    return [name for name in installed if name in (names or installed)]


def describe_frameworks(
    launcher: Launcher, backends: list[str], simulate: bool
) -> dict[str, dict[str, Any]]:
    answers = launcher.run(*[(b, "gpu_check.machine", b) for b in backends])
    for backend, (about, error) in zip(backends, answers):
        if error:
            raise PatchSetError(f"{backend} does not start. {error}")
        if not (about["gpu"] or simulate):
            raise PatchSetError(
                f"{backend} {about['version']} finds no NVIDIA GPU, so nothing "
                "was checked. Leave it out with --backends, or rehearse on a "
                "simulated GPU with --simulate."
            )
    return {backend: a.value for backend, a in zip(backends, answers)}


def use_bundle(launcher: Launcher, project: Project) -> Launcher:
    if missing := [
        package
        for module, package in NEEDS.items()
        if not importlib.util.find_spec(module)
    ]:
        raise PatchSetError(
            f"First run `{sys.executable} -m pip install {' '.join(missing)}`."
        )
    if not (bundle.BUNDLE / "stamp").exists():
        bundle.prepare(project, bundle.THIS_PYTHON)
    environment = launcher.environment | bundle.environment(project)
    return launcher._replace(directory=bundle.BUNDLE, environment=environment)


def run_tests(
    launcher: Launcher, backend: str, options: list[str]
) -> dict[str, Any]:
    count = max(1, min(12, describe_machine()["cores"] * 3 // 4))
    pytest = ["pytest", *bundle.gpu_tests(backend), "-m", "gpu", *options]
    pytest += ["--tb=short", "--continue-on-collection-errors"]
    pytest += [f"--config-file={os.devnull}", "--rootdir=.", "--noconftest"]
    for plug_in in ("gpu_check.plugin", "integration_tests.markers"):
        pytest += ["-p", plug_in]
    jobs = [
        (backend, *pytest, "--share", str(index), str(count))
        for index in range(count)
    ]
    flags = f"{_QUICK_XLA} {os.getenv('XLA_FLAGS', '')}"
    quick = launcher.environment | {"XLA_FLAGS": flags}
    return verdict.judge_tests(launcher._replace(environment=quick).run(*jobs))


def run_stage(
    launcher: Launcher, stage: str, backend: str, simulate: bool
) -> dict[str, Any]:
    options = ["--simulate"] if simulate else []
    if stage == "tests":
        return run_tests(launcher, backend, options)
    if stage == "profiler":
        (answer,) = launcher.run((backend, "gpu_check.trace", *options))
        return verdict.judge_traces(answer)
    (answer,) = launcher.run((backend, "gpu_check.timing", backend, *options))
    return verdict.judge_timings(answer, "cpu" if simulate else "gpu")


def check(arguments: argparse.Namespace, project: Project, home: str) -> bool:
    start, simulate = time.monotonic(), arguments.simulate
    environment = _ENVIRONMENT | {"KERAS_HOME": home}
    if simulate:
        environment |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    launcher = Launcher(ROOT, environment, start + 60 * arguments.minutes)
    backends = choose_backends(arguments.backends)
    frameworks = describe_frameworks(launcher, backends, simulate)
    launcher = use_bundle(launcher, project)
    name = "gpu-simulated.json" if simulate else "gpu.json"
    output = arguments.output or ROOT / "build" / name
    output.parent.mkdir(parents=True, exist_ok=True)
    label, passed = "SIMULATED GPU: " if simulate else "", True
    document = {
        "result": f"{label}UNFINISHED",
        "simulated": simulate,
        "keras": project.wheel_version,
        "patches": project.digest(),
        "seconds": 0,
        "machine": describe_machine(),
        "frameworks": frameworks,
    }
    # Saving now replaces an earlier run's verdict, and finds a bad path early.
    save(document, output)
    for stage in markdown.STAGES:
        for backend, results in frameworks.items():
            results[stage] = run_stage(launcher, stage, backend, simulate)
            problems = results[stage]["problems"]
            passed &= not problems
            document["seconds"] = round(time.monotonic() - start)
            save(document, output)
            print(
                f"[{time.monotonic() - start:3.0f} s] {label}{backend} {stage}",
                f"FAILED:{listing(problems)}" if problems else "passed",
                flush=True,
            )
    document["result"] = label + ("passed" if passed else "FAILED")
    save(document, output)
    print(f"{document['result']}. Wrote {output} and {table_path(output)}.")
    print(f"\n{markdown.render(document)}", end="")
    return passed


def table_path(output: Path) -> Path:
    return output.with_name(f"{output.name.removesuffix('.json')}.md")


def save(document: dict[str, Any], output: Path) -> None:
    output.write_text(json.dumps(document, indent=1) + "\n")
    table_path(output).write_text(markdown.render(document), "utf-8")


def main() -> int:
    arguments, project = parse_arguments(), Project.load()
    if arguments.prepare:
        bundle.prepare(project, arguments.prepare)
        print(f"Wrote {bundle.BUNDLE}. Copy it with the checkout.")
        return 0
    with tempfile.TemporaryDirectory() as home:
        return 0 if check(arguments, project, home) else 1


if __name__ == "__main__":
    # Exiting in order also ends the stage's processes, which hold the GPU.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("error: Terminated."))
    with exit_on_error():
        sys.exit(main())
