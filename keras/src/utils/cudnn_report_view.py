"""Lays out the report of `keras.utils.explain_cudnn()`."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING
from typing import Any

from rich.console import Console
from rich.console import Group
from rich.table import Table
from rich.text import Text

from keras.src.backend.common import fix_costs
from keras.src.utils import io_utils
from keras.src.utils.cudnn_verdict import LayerReport

if TYPE_CHECKING:
    from keras.src.utils.cudnn_report import CudnnReport


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def render(report: "CudnnReport") -> Group:
    entries = report.recurrent_layers
    parts: list[Any] = []
    if entries:
        gpu = ", NVIDIA GPU" if report.assumes_gpu else ""
        title = f'cuDNN report: "{report.name}" ({report.backend} backend{gpu})'
        parts += [_text(title, "bold"), _table(report)]
        if conditions := max((e.input_conditions for e in entries), key=len):
            text = f"* Depends on the call: only if it {_join(conditions)}."
            parts.append(_text(text))
        machine = [f"{b.message} {b.fix}" for b in report.machine_blockers]
        parts += _section("This machine", machine)
    elif not report.not_examined:
        parts.append(_text(f'"{report.name}" has no LSTM or GRU layer.'))
    for entry in entries:
        parts += _section(_name(report, entry.path), _reasons(report, entry))
    unknown = [
        f"{_name(report, e.path)} ({e.layer_type}): {e.reason.message} "
        f"{e.reason.fix}"
        for e in report.not_examined
    ]
    parts += _section("Not examined", unknown)
    parts += _section("Padding", _padding(report))
    return Group(*parts)


def to_text(report: "CudnnReport", line_length: int | None = None) -> str:
    file = io.StringIO()
    console = Console(
        file=file,
        width=line_length or 80,
        color_system=None,
        force_jupyter=False,
    )
    console.print(render(report))
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def show(
    report: "CudnnReport",
    line_length: int | None,
    print_fn: Callable[[str], Any] | None,
) -> None:
    if print_fn or not io_utils.is_interactive_logging_enabled():
        (print_fn or io_utils.print_msg)(to_text(report, line_length))
    else:
        Console(highlight=False, width=line_length).print(render(report))


def _text(text: str, style: str = "") -> Text:
    # rich never reads a `Text` as markup.
    return Text(printable(text), style=style)


def _table(report: "CudnnReport") -> Table:
    entries = report.recurrent_layers
    fields = {"cuDNN here": "uses_cudnn", "With a GPU": "would_use_with_gpu"}
    fields["Runs on"] = "runs_on"
    if report.assumes_gpu:
        fields = {"cuDNN": "uses_cudnn"}
    has_run = any(entry.last_runtime for entry in entries)
    table = Table()
    for header in ("Layer (type)", *fields, *["Last call"] * has_run):
        table.add_column(header, overflow="fold", max_width=32)
    for entry in entries:
        table.add_row(
            _text(f"{_name(report, entry.path)} ({entry.layer_type})"),
            *[_cell(entry, field) for field in fields.values()],
            *[_text(entry.last_runtime or "-")] * has_run,
        )
    return table


def _cell(entry: LayerReport, field: str) -> Text:
    words = {True: Text("yes*", style="green"), False: Text("no", style="red")}
    values = (getattr(v, field) for v in (entry.training, entry.inference))
    training, inference = (words.get(v) or _text(v) for v in values)
    if training == inference:
        return training
    return Text.assemble("training: ", training, "\ninference: ", inference)


def _name(report: "CudnnReport", path: str) -> str:
    return path.removeprefix(f"{report.name}/")


def _join(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def _reasons(report: "CudnnReport", entry: LayerReport) -> list[str]:
    lines = [entry.note] if entry.note else []
    for blocker in entry.blockers:
        if blocker not in report.machine_blockers:
            when = (
                "" if blocker in entry.inference.blockers else "In training, "
            )
            lines.append(when + fix_costs.advice(blocker))
    if entry.equivalent and "layer_type" not in entry.costs:
        cost = fix_costs.WORDS["weights"]
        lines.append(f"On this backend, cuDNN runs {entry.equivalent}. {cost}")
    return lines + (_tuning(entry.tuning) if entry.tuning else [])


def _padding(report: "CudnnReport") -> list[str]:
    readers: dict[tuple[str, str], list[str]] = {}
    for lost in report.lost_masks:
        reader = _name(report, lost.read_by or "the loss and metrics")
        readers.setdefault((lost.ends_at, lost.fix), []).append(reader)
    return [
        f"The mask ends at {_name(report, end)}, so padding is read as data "
        f"by {_join(names)}. {fix} Cost: padded rows give other results."
        for (end, fix), names in readers.items()
    ] + [
        f"A mask cannot be followed inside {_name(report, path)}. It ends at "
        "the first recurrent layer, unless you call "
        "keras.config.enable_rnn_mask_propagation()."
        for path in report.masks_not_followed
    ]


def _tuning(tuning: dict[str, Any]) -> list[str]:
    timings = sorted(tuning["timings_ms"].items(), key=lambda item: item[1])
    times = ", ".join(f"{name} {ms:.3g} ms" for name, ms in timings)
    verdict = f"chose {tuning['winner']}: {times}" if times else "chose nothing"
    return [f"Autotuning took {tuning['seconds']:.2g} s and {verdict}."] + [
        f"Autotuning dropped {name}. {reason}"
        for name, reason in tuning["dropped"].items()
    ]


def _section(heading: str, lines: list[str]) -> list[Any]:
    if not lines:
        return []
    bullets = Table.grid()
    bullets.add_column(no_wrap=True)
    bullets.add_column(overflow="fold")
    for line in lines:
        bullets.add_row("  - ", _text(line))
    return [_text(f"{heading}:", "bold"), bullets]
