"""Describes the hardware, without naming the host."""

import os
import platform
import re
from pathlib import Path
from typing import Any

# Linux's name for each instruction set, the widest first.
_VECTOR_WIDTHS = {
    "avx512f": "AVX-512 (512-bit vectors)",
    "avx2": "AVX2 (256-bit vectors)",
    "avx": "AVX (256-bit vectors)",
    "sse2": "SSE2 (128-bit vectors)",
    "sve": "SVE (vectors of 128 bits or more)",
    "asimd": "NEON (128-bit vectors)",
}


def describe_machine() -> dict[str, Any]:
    affinity = getattr(os, "sched_getaffinity", None)
    return {
        "cpu": _cpu_model(),
        "vector_width": _vector_width(),
        "cores": len(affinity(0)) if affinity else os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }


def _cpu_model() -> str:
    model = _cpu_field("model name")
    return f"{platform.machine()} CPU" if model in ("", "unknown") else model


def _vector_width() -> str:
    flags = _cpu_field("flags|Features").split()
    widths = (width for flag, width in _VECTOR_WIDTHS.items() if flag in flags)
    return next(widths, "unknown vector width")


def _cpu_field(name: str) -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    match = re.search(rf"^(?:{name})\s*: (.+)", text, re.MULTILINE)
    return match[1] if match else ""
