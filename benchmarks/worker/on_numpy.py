"""NumPy, where only the cost of deciding and reporting is measured."""

from typing import Any

import numpy as np

VERSION = np.__version__
ERRORS = ()


def gpu_name() -> None:
    return None


def wait(results: Any) -> None:
    """NumPy has finished when it returns."""
