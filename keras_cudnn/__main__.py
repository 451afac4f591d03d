"""Says whether saved Keras models can use cuDNN, and where they read padding.

It reads only the architecture: no weights, no custom objects, no code.
"""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_cudnn import framework

PASSED, FAILED, UNREADABLE = 0, 1, 2
STATUSES = (
    "The exit status is 1 if a layer's configuration rules out cuDNN or no "
    "recurrent layer could be examined, and 2 if a file cannot be read."
)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "keras-cudnn", description=__doc__, epilog=STATUSES
    )
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a .keras file or folder, an .h5 file, or to_json() output",
    )
    parser.add_argument(
        "--backend",
        choices=sorted(framework.FRAMEWORKS),
        help="judge for this backend, installed or not, on an NVIDIA GPU",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit with 1 unless every recurrent layer would reach cuDNN",
    )
    parser.add_argument(
        "--json",
        action="store_true",
        help="print a JSON list with one object for each file",
    )
    return parser.parse_args(arguments)


def check(file: str, options: argparse.Namespace) -> dict[str, Any]:
    """Prints what there is to say on a file, and returns it as data."""
    from keras.src.saving.config_reader import UnreadableModelError
    from keras.utils import explain_cudnn

    try:
        report = explain_cudnn(Path(file), backend=options.backend)
    except UnreadableModelError as error:
        print(error, file=sys.stderr)
        return {"file": file, "status": UNREADABLE, "error": str(error)}
    if not options.json:
        if len(options.files) > 1:
            print(f"\n==> {file!r} <==")
        report.summary()
        sys.stdout.flush()
    status = PASSED
    try:
        report.raise_if_incompatible(strict=options.strict)
    except NotImplementedError as error:
        status = FAILED
        print(f"{file!r}: {str(error).splitlines()[0]}", file=sys.stderr)
    return {"file": file, "status": status, **report.to_dict()}


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    try:
        os.environ["KERAS_BACKEND"] = framework.choose()
    except framework.NoFrameworkError as error:
        print(error, file=sys.stderr)
        return UNREADABLE
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # A layer's name may not fit the terminal's encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    results = [check(file, options) for file in options.files]
    if options.json:
        print(json.dumps(results, indent=2))
    return max(result["status"] for result in results)


if __name__ == "__main__":
    sys.exit(main())
