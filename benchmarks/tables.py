"""Prints a run as tables."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.results import STATISTIC
from benchmarks.results import Row
from benchmarks.run import Run
from benchmarks.sections import SECTIONS

_WORST_CELLS = 12
_LEGEND = (
    "build: this Keras. peak: the highest rise in memory. growth: the memory "
    "that repetition adds. tuned and default: this Keras with autotuning on "
    "and off. dense: torch.nn without a mask. packed: torch.nn on packed, "
    "right-padded rows of the same lengths."
)


def print_run(run: Run) -> None:
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    for backend, about in run.backends.items():
        console.print(
            f"{backend} {about['version']}: {run.device_name(backend)}"
        )
    console.print(STATISTIC, _LEGEND, sep="\n", end="\n\n")
    for name, rows in run.sections.items():
        console.print(_section_table(name, rows))
        for row in rows:
            for contender, reason in row.failures.items():
                console.print(f"{row.place}: {contender} failed: {reason}")
    for note in run.notes:
        console.print(note)


def _section_table(name: str, rows: Sequence[Row]) -> Table:
    title = SECTIONS[name].title
    if name == "sweep":
        title += f": the worst of {len(rows)} cells, worst first"
        rows = sorted(rows, key=lambda row: -row.ratios.get("build/stock", 0))
        rows = rows[:_WORST_CELLS]
    cells = [_cells(name, row) for row in rows]
    columns = list(dict.fromkeys(key for row in cells for key in row))
    columns.sort(key=lambda column: column == "runtime")
    table = _table(title, columns)
    for row in cells:
        table.add_row(*(row.get(column, "") for column in columns))
    return table


def _cells(section: str, row: Row) -> dict[str, str]:
    values = {k: f"{_number(v)} {row.unit}" for k, v in row.medians.items()}
    values |= dict.fromkeys(row.failures, "failed")
    cells = {"case": row.place} | values
    cells |= {name: _number(ratio) for name, ratio in row.ratios.items()}
    if runtime := row.details.get("runtime", {}).get("build"):
        cells["runtime"] = runtime
    for name, accuracy in row.details.get("accuracy", {}).items():
        cells[f"{name} held-out accuracy"] = f"{accuracy:.1%}"
    if section == "jobs" and row.details.get("error"):
        cells["predictions differ by"] = f"{row.details['error']['build']:.0e}"
    if chosen := row.details.get("chosen"):
        cells["steps per call"] = str(row.details["steps_per_call"])
        cells["start-up cost"] = f"{row.details['start_up_seconds']:.1f} s"
        steps = row.details["steps_to_repay"]
        break_even = "never" if steps is None else str(steps)
        cells["batches to break even"] = break_even
        cells["tuning chose"] = ", ".join(chosen)
    return cells


def _table(title: str, columns: Sequence[str]) -> Table:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for column in columns:
        justify = "left" if column == "case" else "right"
        table.add_column(column, justify=justify, overflow="fold")
    return table


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"
