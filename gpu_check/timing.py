"""Prints, as JSON, the part of the benchmark that fits in the check's time.

Usage: python -m gpu_check.timing BACKEND [--simulate]
"""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.run import Run
from benchmarks.settings import DEFAULT
from benchmarks.settings import QUICK

if __name__ == "__main__":
    settings = QUICK if "--simulate" in sys.argv else DEFAULT
    with tempfile.TemporaryDirectory() as output:
        run = Run(dataclasses.replace(settings, only=("medium",)), Path(output))
        run.measure([sys.argv[1]], ["speed"])
        results = json.loads(Path(output, "results.json").read_text())
    rows = results["sections"]["speed"]
    for row, measured in zip(rows, run.sections["speed"], strict=True):
        row["passed"] = not measured.is_broken
    print(json.dumps(rows))
