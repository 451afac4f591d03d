"""Writes the results of the check as Markdown, for a pull request."""

import re
from collections.abc import Iterable
from collections.abc import Iterator
from typing import Any

from benchmarks.results import BLOCKED_CELLS

STAGES = ("profiler", "tests", "benchmark")
# The targets: the most time that this build may take, as a share of a rival's.
GPU_OVER_STOCK, GPU_OVER_TORCH, BLOCKED_OVER_CUDNN = 1.1, 1.15, 1.5
_SIMULATED = (
    "**SIMULATED GPU.** This rehearsal ran on a CPU, with a stand-in for cuDNN "
    "and tiny shapes. It proves nothing about cuDNN or its speed."
)
_METHOD = (
    "Shapes are batch x steps x features x units. Each pair of ratios is for "
    "inference, then training, and bold marks a missed target. With a mask, "
    "torch.nn gets packed sequences. It is timed on the torch backend only. "
    "A layer that cuDNN cannot run is timed in training alone, beside "
    f"torch.nn's default layer, and its target is {BLOCKED_OVER_CUDNN}."
)
_MOST_PROBLEMS = 10


def render(document: dict[str, Any]) -> str:
    """`document` is the content of the JSON file, finished or not."""
    frameworks = document["frameworks"]
    parts = [
        f"### cuDNN check: {document['result']}",
        _SIMULATED if document["simulated"] else "",
        f"Keras {document['keras']}, patches {document['patches'][:12]}, "
        f"Python {document['machine']['python']}.",
        _table(
            ["Framework", "GPU", "CUDA", "cuDNN", "Tests", "Profiler"],
            (_summary(*each) for each in frameworks.items()),
        ),
        _table(
            ["Backend", "Layer", "Mask", "Shape", "Ran on"]
            + [f"Time / stock (at most {GPU_OVER_STOCK})"]
            + [f"Time / torch.nn (at most {GPU_OVER_TORCH})"],
            (row for each in frameworks.items() for row in _timings(*each)),
        ),
        _METHOD,
        _problems(frameworks),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _summary(backend: str, results: dict[str, Any]) -> list[str]:
    return [
        _escape(f"{backend} {results['version']}"),
        _escape(results["gpu"] or "none (simulated)"),
        _escape(results.get("cuda") or "-"),
        _escape(results.get("cudnn") or "-"),
        _tests(results.get("tests")),
        _profiler(results.get("profiler"), is_real=bool(results["gpu"])),
    ]


def _tests(stage: dict[str, Any] | None) -> str:
    if stage is None:
        return "not run"
    text = f"{stage['passed']} passed, {sum(stage['skipped'].values())} skipped"
    return f"**FAILED** ({text})" if stage["problems"] else text


def _profiler(stage: dict[str, Any] | None, is_real: bool) -> str:
    if stage is None:
        return "not run"
    if stage["problems"]:
        return "**FAILED**"
    seen = [trace for trace in stage["traces"] if trace["forward"]]
    events = (min(seen[0][key], key=len) for key in ("forward", "backward"))
    return (
        f"{'cuDNN' if is_real else 'The stand-in'} ran both passes in "
        f"{len(seen)} cases ({_escape(', '.join(events))}), and neither with "
        "`use_cudnn=False`"
    )


def _timings(backend: str, results: dict[str, Any]) -> Iterator[list[str]]:
    """Puts the inference and the training of one case on one line."""
    lines: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for row in results.get("benchmark", {}).get("rows") or []:
        case = tuple(row["labels"][key] for key in ("cell", "mask", "shape"))
        lines.setdefault(case, []).append(row)
    if not lines:
        yield [backend, "not measured", "", "", "", "", ""]
    for (cell, mask, shape), rows in lines.items():
        runtimes = [
            row["details"].get("runtime", {}).get("build", "-") for row in rows
        ]
        rival = "dense" if mask == "unmasked" else "packed"
        limit = BLOCKED_OVER_CUDNN if cell in BLOCKED_CELLS else GPU_OVER_TORCH
        yield [
            backend,
            cell.replace("-", " "),
            "none" if mask == "unmasked" else f"padded on the {mask}",
            shape,
            ", ".join(dict.fromkeys(runtimes)),
            ", ".join(_ratio(row, "stock", GPU_OVER_STOCK) for row in rows),
            ", ".join(_ratio(row, rival, limit) for row in rows),
        ]


def _ratio(row: dict[str, Any], rival: str, limit: float) -> str:
    if "build" in row["failures"]:
        return "**FAILED**"
    if rival in row["failures"]:
        return "it fails"
    if (ratio := row["ratios"].get(f"build/{rival}")) is None:
        return "-"
    return f"**{ratio:.2f}**" if ratio > limit else f"{ratio:.2f}"


def _problems(frameworks: dict[str, Any]) -> str:
    lines = []
    for backend, results in frameworks.items():
        for stage in STAGES:
            found = results.get(stage, {}).get("problems", [])
            if (hidden := len(found) - _MOST_PROBLEMS) > 0:
                found = [*found[:_MOST_PROBLEMS], f"and {hidden} more"]
            lines += [f"- {backend} {stage}: {_escape(text)}" for text in found]
    return "\n".join(lines)


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escape(value: object) -> str:
    """Keeps a framework's text on one line, and from being read as markup."""
    text = " ".join(str(value).split())
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)
