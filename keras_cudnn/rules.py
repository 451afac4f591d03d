"""Finds the report's modules, and imports them without starting Keras.

The rules live in the patched Keras, and nowhere else. Importing any part of
Keras runs its `__init__.py` files, which import a framework. Empty packages
stand in for those here, so that only the report's own modules run.
"""

import contextlib
import sys
import types
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

HOME = Path(__file__).resolve().parent.parent
_PACKAGES = ("", "src", "src/backend", "src/backend/common", "src/utils")


class CommandError(Exception):
    """The command cannot do what was asked. The message says why."""


def patched_keras() -> Path | None:
    """Returns the folder that `import keras` leads to, if it has the report."""
    spec = PathFinder.find_spec("keras")
    if spec and spec.origin and _has_report(Path(spec.origin).parent):
        return Path(spec.origin).parent
    return None


@contextlib.contextmanager
def without_framework() -> Iterator[None]:
    """Inside this, `keras.src.utils.cudnn_report` needs no framework."""
    # Beside stock Keras, a checkout has the same files in its own keras/.
    root = patched_keras() or HOME / "keras"
    if not _has_report(root):
        raise CommandError(
            f"The patched Keras is missing from {str(HOME)!r}. Install the "
            "patch set again, or run this command from its checkout."
        )
    real = _unload_keras()
    for folder in _PACKAGES:
        _add_module(folder, __path__=[str(root / folder)])
    _add_module("src/api_export", keras_export=lambda name: lambda obj: obj)
    try:
        yield
    finally:
        _unload_keras()
        sys.modules.update(real)


def _has_report(keras: Path) -> bool:
    return (keras / "src/utils/cudnn_report/report.py").is_file()


def _add_module(path: str, **attributes: object) -> None:
    name = f"keras/{path}".rstrip("/").replace("/", ".")
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(attributes)


def _unload_keras() -> dict[str, types.ModuleType]:
    names = [name for name in sys.modules if name.split(".")[0] == "keras"]
    return {name: sys.modules.pop(name) for name in names}
