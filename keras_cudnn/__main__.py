"""Says whether Keras scripts, notebooks and saved models can use cuDNN.

A check runs none of your code. Of a model, it reads only the architecture.
"""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from typing import Any

from keras_cudnn import folders
from keras_cudnn import framework
from keras_cudnn import rules
from keras_cudnn.check import Checker
from keras_cudnn.results import PASSED
from keras_cudnn.results import UNREADABLE
from keras_cudnn.rules import CommandError
from keras_cudnn.source import reading

STATUSES = (
    "The exit status is 1 if the arguments of an LSTM or GRU, or of their "
    "cells, rule out cuDNN, or if custom classes may hide all recurrent "
    "layers. Other reasons, such as jit_compile, fail only with --strict. It "
    "is 2 if a file cannot be read or written. After --fix, it is that of OUT."
)
WITH_FIX = {
    "--retrain": (None, "also make the changes that call for fine-tuning"),
    "--force": (None, "replace an OUT that exists"),
    "--sample": ("X.npy", "print how far the outputs move on these inputs"),
    "--weights": ("W.h5", "the weights of a FILE that is to_json() output"),
}


class _Version(argparse.Action):
    """Looks the version up only when asked, since that is slow."""

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        print(version())
        sys.exit()


def version() -> str:
    """Returns that of this build, even if another Keras is installed."""
    if (rules.HOME / "patches").is_dir():
        from tools.project import Project

        return Project.load(rules.HOME).wheel_version
    from importlib import metadata

    found = metadata.distributions(name="keras", path=[str(rules.HOME)])
    return next((each.version for each in found), "unknown")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "keras-cudnn", description=__doc__, epilog=STATUSES
    )
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="a script, a notebook, a .keras or .h5 model, to_json() output, "
        "or a folder of these",
    )
    add(
        "--only",
        choices=("models", "source"),
        help="check only saved models, or only scripts and notebooks",
    )
    add(
        "--backend",
        choices=sorted(framework.FRAMEWORKS),
        help="judge for this backend, installed or not, on an NVIDIA GPU",
    )
    for flag, text in {
        "--strict": "exit with 1 unless each recurrent layer would reach cuDNN",
        "--fail-on-lost-masks": "exit with 1 if padding may be read as data",
        "--json": "print a JSON list with one object for each file",
        "--quiet": "print only what fails, or was not examined",
        "--skip-non-models": "skip a FILE that holds no model, such as weights",
    }.items():
        add(flag, action="store_true", help=text)
    add(
        "--fix",
        metavar="OUT",
        help="write a copy that can use cuDNN and predicts the same to the "
        ".keras file OUT; only a file in an older format needs a framework",
    )
    for flag, (metavar, text) in WITH_FIX.items():
        form: Any = (
            {"metavar": metavar} if metavar else {"action": "store_true"}
        )
        add(flag, help=f"with --fix, {text}", **form)
    add("--version", action=_Version, nargs=0, help="print the build's version")
    options = parser.parse_args(arguments)
    if options.fix is not None and len(options.files) > 1:
        parser.error("--fix takes one FILE")
    if options.fix is not None and reading.is_source(options.files[0]):
        parser.error(
            "--fix converts a saved model, and does not edit source. Without "
            "it, the check says which arguments to change"
        )
    for flag in WITH_FIX:
        if getattr(options, flag[2:]) and options.fix is None:
            parser.error(f"{flag} needs --fix OUT")
    return options


def check_files(options: argparse.Namespace) -> list[dict[str, Any]]:
    with rules.without_framework():
        finds = {
            path: folders.find_all(path, options.only, options.skip_non_models)
            for path in options.files
        }
        if not any(find.is_model for each in finds.values() for find in each):
            return Checker(options, options.backend).check_all(finds)
    backend = options.backend
    # The plain gate is the same on every machine, so it need not ask this one.
    if not backend and options.quiet and not (options.strict or options.json):
        backend = framework.assume()
    if not backend and (why := framework.why_keras_cannot_start()):
        backend = framework.assume()
        print(
            f"Judging for {backend} on an NVIDIA GPU, since {why}. "
            "--backend chooses another.",
            file=sys.stderr,
        )
    if not backend:
        framework.start_keras()
        return Checker(options, None).check_all(finds)
    with rules.without_framework():
        return Checker(options, backend).check_all(finds)


def fix_file(options: argparse.Namespace) -> list[dict[str, Any]]:
    from keras_cudnn import fix

    return [fix.run(options)]


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    # A layer's name may not fit the terminal's encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        results = (check_files if options.fix is None else fix_file)(options)
    except CommandError as error:
        print(error, file=sys.stderr)
        failure = {"status": UNREADABLE, "error": str(error)}
        results = [{"file": file, **failure} for file in options.files]
    if options.json:
        print(json.dumps(results, indent=2))
    return max((result["status"] for result in results), default=PASSED)


if __name__ == "__main__":
    sys.exit(main())
