"""Lays out the report of `keras.utils.explain_cudnn()`."""

import io
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.console import Group
from rich.table import Table
from rich.text import Text

from keras.src.utils import io_utils

Report = Any
Entry = Any


def render(report: Report) -> Any:
    # Names go in as `Text`, which rich never reads as markup.
    entries = report.layers + report.cell_layers
    if not entries:
        return Text(f'"{report.name}" has no LSTM or GRU layer.')
    title = f'cuDNN report: "{report.name}" ({report.backend} backend)'
    parts = [Text(title, style="bold"), _table(report, entries)]
    if conditions := max((e.input_conditions for e in entries), key=len):
        text = f"* Depends on the call: only if it {_join(conditions)}."
        parts.append(Text(text))
    machine = [f"{b.message} {b.fix}" for b in report.machine_blockers]
    parts += _section("This machine", machine)
    for entry in entries:
        parts += _section(_name(report, entry), _reasons(report, entry))
    return Group(*parts)


def to_text(report: Report, line_length: int | None = None) -> str:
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
    report: Report,
    line_length: int | None,
    print_fn: Callable[[str], Any] | None,
) -> None:
    if print_fn or not io_utils.is_interactive_logging_enabled():
        (print_fn or io_utils.print_msg)(to_text(report, line_length))
    else:
        Console(highlight=False, width=line_length).print(render(report))


def _table(report: Report, entries: list[Entry]) -> Table:
    table = Table()
    table.add_column("Layer (type)", overflow="fold")
    for header in ("cuDNN here", "With a GPU", "Last call"):
        table.add_column(header, no_wrap=True)
    for entry in entries:
        table.add_row(
            Text(f"{_name(report, entry)} ({entry.layer_type})"),
            _verdict(entry.uses_cudnn),
            _verdict(entry.would_use_with_gpu),
            Text(entry.last_runtime or "-"),
        )
    return table


def _name(report: Report, entry: Entry) -> str:
    return entry.path.removeprefix(f"{report.name}/")


def _verdict(possible: bool) -> Text:
    return Text("yes*", style="green") if possible else Text("no", style="red")


def _join(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def _reasons(report: Report, entry: Entry) -> list[str]:
    own = [b for b in entry.blockers if b not in report.machine_blockers]
    notes = [entry.note] if entry.note else []
    reasons = [f"{blocker.message} {blocker.fix}" for blocker in own]
    return notes + reasons + (_tuning(entry.tuning) if entry.tuning else [])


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
        bullets.add_row("  - ", Text(line))
    return [Text(f"{heading}:", style="bold"), bullets]
