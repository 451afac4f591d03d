"""The process's resident memory, in bytes."""

import ctypes
import gc
import platform
import re
from collections.abc import Callable
from pathlib import Path

HAS_RESIDENT_PEAK = platform.libc_ver()[0] == "glibc"


def resident_peak(call: Callable[[], object]) -> int:
    """Returns how far `call` raises the memory above where it began."""
    gc.collect()
    before = resident_now()
    # Writing 5 resets the kernel's record of the peak.
    Path("/proc/self/clear_refs").write_text("5")
    call()
    return max(0, _status("VmHWM") - before)


def resident_now() -> int:
    # The allocator keeps freed pages, which must not count as in use.
    ctypes.CDLL(None).malloc_trim(0)
    return _status("VmRSS")


def _status(field: str) -> int:
    text = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", text)[0])
