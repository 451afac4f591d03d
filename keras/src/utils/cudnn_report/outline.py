"""Decides what a report says. The views decide how that looks."""

import dataclasses
from collections.abc import Iterable
from typing import Any
from typing import NamedTuple

from keras.src.backend.common import cudnn
from keras.src.backend.common import cudnn_rules
from keras.src.utils.cudnn_report import verdict
from keras.src.utils.cudnn_report.lost_masks import LostMask
from keras.src.utils.cudnn_report.verdict import Findings
from keras.src.utils.cudnn_report.verdict import LayerReport

MACHINE = "This machine"
_OLD_CUDNN_LAYER = "load it with this build, or convert it as said above."
_HOW_TO_LOAD = {
    "SavedModel": "for Keras 3, load it with tf_keras and save an .h5.",
    "TensorFlow.js": "for Keras 3, make an .h5 with tensorflowjs_converter.",
}


class Outline(NamedTuple):
    """Plain text, top to bottom. Each cell of `rows` is a list of lines."""

    title: str
    headers: list[str]
    rows: list[list[list[str]]]
    footnote: str
    sections: dict[str, list[str]]
    next_step: str


def of(report: Findings) -> Outline:
    entries = _merge_halves(report)
    gpu = ", NVIDIA GPU" if report.assumes_gpu else ""
    title = f'cuDNN report: "{report.name}" ({report.backend} backend{gpu})'
    if not entries and not report.not_examined:
        title = f'"{report.name}" has no LSTM or GRU layer.'
    columns = {"cuDNN": "uses_cudnn"}
    if not report.assumes_gpu:
        columns = {
            "cuDNN here": "uses_cudnn",
            "With a GPU": "would_use_with_gpu",
            "Runs on": "runs_on",
        }
    has_run = any(entry.last_runtime for entry in entries)
    rows = [
        [
            [f"{report.short_name(entry.path)} ({entry.layer_type})"],
            *[_cell(entry, field) for field in columns.values()],
            *[[entry.last_runtime or "-"]] * has_run,
        ]
        for entry in entries
    ]
    conditions = [c for entry in entries for c in entry.input_conditions]
    footnote = f"* If the call {join(conditions)}." if conditions else ""
    headers = ["Layer (type)", *columns, *["Last call"] * has_run]
    sections = _sections(report, entries)
    return Outline(title, headers, rows, footnote, sections, _next_step(report))


def _merge_halves(report: Findings) -> list[LayerReport]:
    """Gives a `Bidirectional` one entry, if its two halves agree."""
    entries = {entry.path: entry for entry in report.recurrent_layers}
    merged: dict[str, LayerReport | None] = {}
    for path, halves in report.halves.items():
        found = [entries[half] for half in halves if half in entries]
        both = [dataclasses.replace(half, path=path) for half in found]
        if len(both) == 2 and both[0] == both[1]:
            kind = f"Bidirectional {both[0].layer_type}"
            merged[halves[0]] = dataclasses.replace(both[0], layer_type=kind)
            merged[halves[1]] = None
    shown = [merged.get(e.path, e) for e in report.recurrent_layers]
    return [entry for entry in shown if entry]


def _cell(entry: LayerReport, field: str) -> list[str]:
    words = {True: "yes*", False: "no"}
    values = (getattr(v, field) for v in (entry.training, entry.inference))
    training, inference = (words.get(value, value) for value in values)
    if training == inference:
        return [training]
    return [f"training: {training}", f"inference: {inference}"]


def _sections(
    report: Findings, entries: list[LayerReport]
) -> dict[str, list[str]]:
    layers_by_reason: dict[str, list[str]] = {}
    for entry in entries:
        for reason in _reasons(report, entry):
            name = report.short_name(entry.path)
            layers_by_reason.setdefault(reason, []).append(name)
    machine = [f"{b.message} {b.fix}" for b in report.machine_blockers]
    sections = {MACHINE: machine if entries else []}
    for reason, names in layers_by_reason.items():
        sections.setdefault(join(names), []).append(reason)
    sections.setdefault("Not examined", []).extend(
        f"{report.short_name(part.path)} ({part.layer_type}): "
        f"{part.reason.message} {part.reason.fix}"
        for part in report.not_examined
    )
    sections.setdefault("Padding", []).extend(padding_lines(report))
    return {heading: lines for heading, lines in sections.items() if lines}


def _reasons(report: Findings, entry: LayerReport) -> list[str]:
    lines = [entry.note] if entry.note else []
    for blocker in entry.blockers:
        if blocker in report.machine_blockers:
            continue
        when = "" if blocker in entry.inference.blockers else "In training, "
        # A layer that has another fast kernel needs no fix.
        text = cudnn.advice(blocker) if entry.is_slow else blocker.message
        lines.append(when + text)
    if entry.is_slow and entry.equivalent and "layer_type" not in entry.costs:
        cost = f"Cost: {cudnn_rules.NEW_WEIGHTS.words}."
        lines.append(f"On this backend, cuDNN runs {entry.equivalent}. {cost}")
    return lines + (_tuning(entry.tuning) if entry.tuning else [])


def _tuning(tuning: dict[str, Any]) -> list[str]:
    timings = sorted(tuning["timings_ms"].items(), key=lambda item: item[1])
    times = ", ".join(f"{name} {ms:.3g} ms" for name, ms in timings)
    choice = f"chose {tuning['winner']}: {times}" if times else "chose nothing"
    return [f"Autotuning took {tuning['seconds']:.2g} s and {choice}."] + [
        f"Autotuning dropped {name}. {reason}"
        for name, reason in tuning["dropped"].items()
    ]


def _next_step(report: Findings) -> str:
    """Returns the first thing to do. Model fixes precede machine fixes."""
    slow = [
        entry
        for entry in report.recurrent_layers
        if entry.is_slow and entry.use_cudnn is not False
    ]
    blocked = [
        entry
        for entry in slow
        for blocker in entry.blockers
        if verdict.stops_any_gpu(blocker)
        and blocker not in report.machine_blockers
    ]
    has_old_cudnn_layer = any(
        entry.layer_type in ("CuDNNLSTM", "CuDNNGRU") for entry in report.layers
    )
    steps = (
        report.foreign_format and _move_to_keras_3(report),
        (blocked or has_old_cudnn_layer) and report.how_to_convert,
        blocked and "make the changes above, where they are worth their cost.",
        has_old_cudnn_layer and _OLD_CUDNN_LAYER,
        report.not_examined and _lower(report.not_examined[0].reason.fix),
        _padding_step(report),
        slow and report.machine_blockers and _on_another_machine(report),
        slow and "run the model on the GPU. It needs no change.",
        report.recurrent_layers and "nothing to do.",
    )
    return next((f"Next: {step}" for step in steps if step), "")


def _move_to_keras_3(report: Findings) -> str | None:
    # An .h5 file would not hold the code of a custom class either.
    if report.not_examined:
        return "rebuild the model in Keras 3, and pass it to explain_cudnn()."
    if report.recurrent_layers:
        return _HOW_TO_LOAD.get(report.foreign_format)
    return None


def _on_another_machine(report: Findings) -> str:
    if any(map(verdict.stops_any_gpu, report.machine_blockers)):
        return "change this machine's setup as said above."
    return "run the model on an NVIDIA GPU. It needs no change."


def _lower(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]


def padding_lines(report: Findings) -> list[str]:
    """Returns what a report says about padding that is read as data."""
    by_fix: dict[str, list[LostMask]] = {}
    for lost in report.lost_masks:
        by_fix.setdefault(lost.fix, []).append(lost)
    found = []
    for fix, group in by_fix.items():
        ends = join(report.short_name(lost.ends_at) for lost in group)
        readers = join(
            report.short_name(lost.read_by or "the loss and metrics")
            for lost in group
        )
        found.append(
            f"The mask ends at {ends}, so padding is read as data by "
            f"{readers}. {fix} Cost: padded rows give other results."
        )
    if report.masks_not_followed:
        names = join(map(report.short_name, report.masks_not_followed))
        found.append(
            f"Not examined: a mask cannot be followed through {names}. Check "
            "that a row gives the same result with and without padding."
        )
    return found


def _padding_step(report: Findings) -> str | None:
    if report.lost_masks:
        return "keep the padding out of the results, as said under Padding."
    if report.masks_not_followed:
        return "check what was not examined, as said under Padding."
    return None


def join(phrases: Iterable[str]) -> str:
    """Returns "a, b and c", with each phrase once."""
    *others, last = dict.fromkeys(phrases)
    return f"{', '.join(others)} and {last}" if others else last
