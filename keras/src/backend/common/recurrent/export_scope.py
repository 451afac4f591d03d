import contextlib
from collections.abc import Iterator

from keras.src.backend.common import global_state


def get_export_format() -> str | None:
    """The format that this thread is exporting a model to, if any."""
    return global_state.get_global_attribute("export_format")


@contextlib.contextmanager
def export_scope(format: str) -> Iterator[None]:
    """Marks the code inside as exporting to `format`.

    The outermost scope counts. ONNX export, for one, makes a SavedModel first.
    """
    previous = get_export_format()
    global_state.set_global_attribute("export_format", previous or format)
    try:
        yield
    finally:
        global_state.set_global_attribute("export_format", previous)
