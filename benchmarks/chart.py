"""Draws the README's chart: what a mask costs on torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.cases import CELLS
from benchmarks.results import Row

_BARS = (
    ("stock/dense", "Stock Keras", "#a9afb8", -0.2),
    ("build/dense", "This build", "#1565c0", 0.2),
)


def draw_chart(rows: Sequence[Row], device: str, path: Path) -> None:
    figure = Figure(figsize=(9, 4.2), dpi=110, layout="constrained")
    figure.suptitle(f"Masked LSTM and GRU on torch: {device}")
    figure.supxlabel(
        "Time relative to unmasked torch.nn (log scale, lower is better)",
        fontsize="medium",
    )
    ratios = [r.ratios.get(bar[0], 1) for r in rows for bar in _BARS]
    panels = figure.subplots(1, len(CELLS), sharey=True)
    for axes, cell in zip(panels, CELLS):
        _draw_panel(axes, [row for row in rows if row.labels["cell"] == cell])
        axes.set_title(cell)
        axes.set_xlim(min(1, *ratios) / 2, max(1, *ratios) * 2.5)
    panels[0].invert_yaxis()
    panels[-1].legend(loc="lower right", frameon=False)
    figure.savefig(path)


def _draw_panel(axes: Any, rows: Sequence[Row]) -> None:
    axes.set_xscale("log")
    for ratio, label, color, offset in _BARS:
        values = [row.ratios.get(ratio) for row in rows]
        places = [index + offset for index in range(len(rows))]
        widths = [value or 0 for value in values]
        axes.barh(places, widths, height=0.38, color=color, label=label)
        for place, value in zip(places, values):
            axes.annotate(
                _times(value) if value else "failed",
                (value or 1, place),
                (3, 0),
                textcoords="offset points",
                va="center",
                fontsize="small",
                bbox={"color": "white", "pad": 0},
            )
    names = [f"{row.labels['shape']} {row.labels['mode']}" for row in rows]
    axes.set_yticks(range(len(rows)), names)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(which="minor", labelbottom=False)
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)


def _times(ratio: float) -> str:
    return f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:.2f}×"
