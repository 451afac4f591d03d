"""Says which saved TensorFlow functions can be loaded, without a framework."""

from collections.abc import Mapping
from typing import Any

NAMES = frozenset(
    "abs add concat equal exp expand_dims getitem greater greater_equal less "
    "less_equal matmul multiply not_equal reduce_max reduce_mean reduce_sum "
    "relu reshape sigmoid softmax squeeze stack subtract tanh transpose "
    "truediv".split()
)
_MODULES = ("", "math", "nn", "linalg", "__operators__")


def find(config: Mapping[str, Any]) -> str | None:
    saved = str(config.get("function")).removeprefix("compat.v1.")
    module, _, name = saved.rpartition(".")
    return name if module in _MODULES and name in NAMES else None
