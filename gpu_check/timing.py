"""Prints, as JSON, the rows of the benchmark's `gpu` section.

Usage: python -m gpu_check.timing BACKEND [--simulate]
"""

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
        run = Run(settings, Path(output))
        run.measure([sys.argv[1]], ["gpu"])
        results = json.loads(Path(output, "results.json").read_text())
    rows = results["sections"]["gpu"]
    for row, measured in zip(rows, run.sections["gpu"], strict=True):
        row["passed"] = not measured.is_broken
    print(json.dumps(rows))
