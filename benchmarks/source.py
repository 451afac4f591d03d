"""Times the check of source, as ratios of CPU time within one run.

Usage: python -m benchmarks.source [--tree DIR] [--rounds N] [--blocks N]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.project import ROOT
from tools.project import Project
from tools.project import unpack_importable

_PARSE = """
import ast, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    ast.parse(path.read_bytes())
"""
# Each block rebinds the same names, as the cells of a long notebook do.
_BLOCK = """
from tensorflow.keras import layers
rate = 0.2
options = {"return_sequences": True}
if is_large:
    options = dict(options, unroll=True)
x = layers.Bidirectional(layers.LSTM(64, recurrent_dropout=rate))(x)
x = layers.GRU(64, **options)(x)
"""


def check(path: Path) -> list[str]:
    return ["-m", "keras_cudnn", str(path)]


def cpu_seconds(arguments: list[str]) -> float:
    """Returns the time of a whole process, with its start and its imports."""
    before = os.times()
    result = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True
    )
    after = os.times()
    # A check that has found blockers exits with 1, after its line of totals.
    if result.returncode and " blocked" not in result.stdout:
        sys.exit(result.stderr)
    user = after.children_user - before.children_user
    return user + after.children_system - before.children_system


def write_inputs(folder: Path, tree: Path, times: int, blocks: int) -> None:
    for copy in range(times):
        shutil.copytree(tree, folder / "tree" / str(copy))
    (folder / "a.py").write_text(_BLOCK * blocks * times)
    cell = {"cell_type": "code", "source": f"!ls{_BLOCK}"}
    notebook = {"cells": [cell] * blocks * times}
    (folder / "a.ipynb").write_text(json.dumps(notebook))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, help="default: Keras's release")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--blocks", type=int, default=500)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        release, one, ten = (Path(name, each) for each in ("keras", "1", "10"))
        if not options.tree:
            unpack_importable(Project.load(), release)
        for folder, times in (one, 1), (ten, 10):
            write_inputs(folder, options.tree or release, times, options.blocks)
        pairs = {
            "The tree, against ast.parse alone": (
                check(one / "tree"),
                ["-c", _PARSE, str(one / "tree")],
            ),
            "Ten times the tree": (check(ten / "tree"), check(one / "tree")),
            "Ten times a script": (check(ten / "a.py"), check(one / "a.py")),
            "Ten times a notebook": (
                check(ten / "a.ipynb"),
                check(one / "a.ipynb"),
            ),
        }
        for title, pair in pairs.items():
            rounds = [[*map(cpu_seconds, pair)] for _ in range(options.rounds)]
            time, base = map(min, zip(*rounds))
            print(f"{title}: {time / base:.2f} ({time:.2f} s / {base:.2f} s)")


if __name__ == "__main__":
    main()
