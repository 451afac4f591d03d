"""The exit statuses, and the results for files that were not checked."""

import sys
from typing import Any

PASSED, FAILED, UNREADABLE = 0, 1, 2

# What `--json` prints for a file. It is empty for one that was skipped.
Result = dict[str, Any]


def skipped(file: str, why: str) -> Result:
    print(f"Skipped {file!r}: {why}", file=sys.stderr)
    return {}


def unreadable(file: str, error: str) -> Result:
    print(error, file=sys.stderr)
    return {"file": file, "status": UNREADABLE, "error": error}
