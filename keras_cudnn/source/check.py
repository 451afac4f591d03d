"""Checks scripts and notebooks, and prints one line for each finding."""

import argparse
import collections
import contextlib
import gc
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING
from typing import Any

from keras_cudnn import framework
from keras_cudnn import results
from keras_cudnn.source import layers
from keras_cudnn.source import reading
from keras_cudnn.source import verdicts
from keras_cudnn.source.reading import Place

if TYPE_CHECKING:
    from keras.src.backend.common.cudnn import Blocker

_IGNORE = "`# keras-cudnn: ignore`"


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Python would scan a large syntax tree many times, and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class SourceChecker:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        # The plain gate is the same on every backend, so it need not pick one.
        self.backend: str | None = options.backend
        if options.strict and not self.backend:
            self.backend = framework.assume()
        self.totals: collections.Counter[str] = collections.Counter()

    @_without_garbage_collection()
    def check(self, file: str, may_skip: bool) -> results.Result:
        """The result is empty if `may_skip` and there is nothing to say."""
        try:
            programs = reading.read(file, parses_any=not may_skip)
        except reading.UnreadableSourceError as error:
            self.totals["unreadable"] += 1
            return results.unreadable(file, f"Cannot read {file!r}: {error}")
        self.totals["file"] += 1
        report = _Report(self.options, self.totals)
        for program in programs:
            for place, why in program.faults:
                report.add_fault(place, why)
            for site in layers.find(program):
                if not site.is_ignored:
                    report.add(site.place, verdicts.of_site(site, self.backend))
        if may_skip and not any(report.data.values()):
            return {}
        for place, text in sorted(report.lines, key=lambda line: line[0]):
            cell = "" if place.cell is None else f"cell {place.cell}:"
            where = f"{_printable(file)}:{cell}{place.line}:{place.column}"
            output = sys.stderr if self.options.json else sys.stdout
            print(f"{where}: {_printable(text)}", file=output)
        head = {"file": file, "status": report.status, "backend": self.backend}
        return head | report.data

    def show_totals(self) -> None:
        if self.options.json or self.options.quiet or not self.totals:
            return
        totals = self.totals
        files = _count(totals["file"], "source file")
        line = f"{_count(totals['layer'], 'recurrent layer')} in {files}"
        line += f", judged for {self.backend}" if self.backend else ""
        line += f": {totals['blocked']} blocked"
        for what in "not examined", "unreadable":
            line += f", {totals[what]} {what}" if totals[what] else ""
        if totals["blocked"] and not self.options.strict:
            line += f". Mark a deliberate one with use_cudnn=False or {_IGNORE}"
        print(f"{line}.", flush=True)


class _Report:
    """What there is to say about one file."""

    def __init__(
        self, options: argparse.Namespace, totals: collections.Counter[str]
    ) -> None:
        self.options, self.totals = options, totals
        self.status = results.PASSED
        self.lines: list[tuple[Place, str]] = []
        self.data: dict[str, list[dict[str, Any]]] = {
            "layers": [],
            "other_layers": [],
            "not_examined": [],
        }

    def add_fault(self, place: Place, why: str) -> None:
        what = "file" if place.cell is None else "cell"
        version = "{}.{}".format(*sys.version_info)
        message = f"Python {version} cannot parse this {what}: {why}"
        self._not_examined(place, None, f"{message.rstrip('.?')}.", "")

    def add(self, place: Place, verdict: verdicts.Verdict) -> None:
        # The cells of an `RNN` have their own entries.
        if verdict.type_name == "RNN":
            if not (verdict.blockers or verdict.doubts):
                return
        self.totals["layer"] += 1
        self.data["other_layers" if verdict.is_other else "layers"].append(
            {
                **place._asdict(),
                "layer_type": verdict.type_name,
                "use_cudnn": verdict.use_cudnn,
                "blockers": [each._asdict() for each in verdict.blockers],
            }
        )
        is_exempt = verdict.use_cudnn is False or verdict.is_other
        if is_exempt and not self.options.strict:
            return
        self._add_blockers(place, verdict)
        if verdict.doubts:
            what = ", ".join(verdict.doubts)
            message = f"{verdict.type_name}: unknown until it runs: {what}."
            fix = "Check the built model."
            self._not_examined(place, verdict.type_name, message, fix)

    def _add_blockers(self, place: Place, verdict: verdicts.Verdict) -> None:
        from keras.src.backend.common import cudnn

        blockers = [
            b for b in verdict.blockers if b.code not in verdict.implied
        ]
        if verdict.use_cudnn is False:
            from keras.src.utils.cudnn_report.verdict import OPTED_OUT

            blockers.insert(0, OPTED_OUT)
        for blocker in blockers:
            text = f"[{blocker.code}] {cudnn.advice(blocker)}"
            if self._fails(blocker):
                self.lines.append((place, text))
            elif not (self.options.quiet or self.options.json):
                self.lines.append((place, f"{text} This fails only --strict."))
        if any(map(self._fails, blockers)):
            self.totals["blocked"] += 1
            self.status = results.FAILED

    def _fails(self, blocker: "Blocker") -> bool:
        return blocker.kind == "config" or self.options.strict

    def _not_examined(
        self, place: Place, type_name: str | None, message: str, fix: str
    ) -> None:
        from keras.src.backend.common.cudnn import Blocker

        reason = Blocker("config", "not_examined", message, fix)
        self.data["not_examined"].append(
            {
                **place._asdict(),
                "layer_type": type_name,
                "reason": reason._asdict(),
            }
        )
        self.lines.append((place, f"[{reason.code}] {message} {fix}".rstrip()))
        self.totals["not examined"] += 1
        if self.options.strict:
            self.status = results.FAILED


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _printable(text: str) -> str:
    """Quotes text with control characters, which a terminal would obey."""
    return text if text.isprintable() else repr(text)
