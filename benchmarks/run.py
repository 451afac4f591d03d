"""Runs the chosen sections, one backend after another."""

import compileall
import contextlib
import dataclasses
import importlib.util
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.contest import Bench
from benchmarks.machine import describe_machine
from benchmarks.results import STATISTIC
from benchmarks.results import Sections
from benchmarks.sections import SECTIONS
from benchmarks.settings import Settings
from benchmarks.workers import Worker
from benchmarks.workers import as_fresh_service
from benchmarks.workers import as_service
from benchmarks.workers import start_worker
from tools.errors import PatchSetError
from tools.project import Project
from tools.project import unpack_importable

ROOT = Path(__file__).resolve().parent.parent


class Run:
    def __init__(
        self, settings: Settings, output: Path, tree: Path | None = None
    ) -> None:
        self.settings = settings
        self.machine = describe_machine()
        self.backends: dict[str, dict[str, Any]] = {}
        self.sections: Sections = {}
        self.notes: list[str] = []
        self._output = output
        self._tree = tree
        self._start = time.monotonic()
        if settings.quick:
            self._note("A quick run tests the benchmark. Ignore its numbers.")

    @property
    def seconds(self) -> int:
        return round(time.monotonic() - self._start)

    def device_name(self, backend: str) -> str:
        cpu = "{cpu}, {vector_width}, {cores} cores".format(**self.machine)
        return self.backends[backend]["gpu"] or cpu

    def measure(self, backends: Sequence[str], sections: Sequence[str]) -> None:
        self._output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="keras-benchmark-") as name:
            scratch = Path(name)
            unpack_importable(Project.load(ROOT), scratch / "stock")
            if self._tree:
                shutil.copytree(self._tree / "keras", scratch / "build/keras")
            if any(SECTIONS[name].fresh for name in sections):
                # Compiling a module that a job imports would count as its time.
                compileall.compile_dir(scratch, quiet=2, workers=0)
            for backend in backends:
                wanted = [
                    s for s in sections if backend in SECTIONS[s].backends
                ]
                if wanted and not importlib.util.find_spec(backend):
                    self._note(f"Skipped {backend}: it is not installed.")
                elif wanted:
                    self._measure_backend(backend, wanted, scratch)
        if not self.sections:
            raise PatchSetError(
                "These backends, sections and --only words leave no case."
            )
        self._save()

    def _measure_backend(
        self, backend: str, sections: Sequence[str], scratch: Path
    ) -> None:
        self._progress(f"{backend}: starting")
        trees = {
            "build": scratch / "build" if self._tree else None,
            "stock": scratch / "stock",
        }
        with contextlib.ExitStack() as stack:

            def start_pair() -> list[Worker]:
                return [
                    stack.enter_context(start_worker(backend, scratch, *each))
                    for each in trees.items()
                ]

            build, stock = map(as_service, start_pair())
            about, about_stock = _describe(build, stock)
            if not about.pop("is_patched"):
                raise PatchSetError(
                    "The Keras to be measured lacks this project's patches. "
                    "shell/benchmark.sh installs them; leave out --tree."
                )
            self.backends[backend] = about | {"stock": about_stock["keras"]}
            for name in sections:
                # A quick run rehearses this section on any device.
                if name == "gpu" and not (about["gpu"] or self.settings.quick):
                    self._note(f"Skipped gpu: {backend} finds no GPU.")
                    continue
                self._progress(f"{backend}: {name}")
                device, pair = about["device"], [build, stock]
                if SECTIONS[name].fresh:
                    pair = [as_fresh_service(w, device) for w in start_pair()]
                    _describe(*pair)
                bench = Bench(backend, device, pair[0], pair[1], self.settings)
                if rows := list(SECTIONS[name].run(bench)):
                    self.sections.setdefault(name, []).extend(rows)
                # An interrupted run keeps what it has measured.
                self._save()

    def _save(self) -> None:
        document = {
            "machine": self.machine,
            "backends": self.backends,
            "settings": dataclasses.asdict(self.settings),
            "statistic": STATISTIC,
            "seconds": self.seconds,
            "notes": self.notes,
            "sections": {
                name: [vars(row) | {"medians": row.medians} for row in rows]
                for name, rows in self.sections.items()
            },
        }
        draft = self._output / "results.json.part"
        draft.write_text(json.dumps(document, indent=1) + "\n")
        draft.replace(self._output / "results.json")

    def _note(self, note: str) -> None:
        self.notes.append(note)
        self._progress(note)

    def _progress(self, message: str) -> None:
        print(f"[{self.seconds:4} s] {message}", file=sys.stderr, flush=True)


def _describe(*services: Worker) -> list[dict[str, Any]]:
    """Asks all at once, so that they import their frameworks side by side."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda service: service("describe"), services))
