"""The call or the command that converts a model, for the end of a report."""

import itertools
import os
import pathlib
import shlex
from importlib.util import find_spec

from keras.src.backend.common.recurrent import limits
from keras.src.utils.cudnn_convert import files
from keras.src.utils.cudnn_convert.plan import Plan
from keras.src.utils.cudnn_report.architecture import Part


def next_step(root: Part) -> str | None:
    """Returns `None` if the converter would not help."""
    try:
        plan = Plan(root, retrain=False)
        is_old = any(p.type_name.startswith("CuDNN") for p in root.walk())
        if not (plan.arguments or plan.left or is_old):
            return None
        return _step(root, retrain=bool(plan.left))
    except files.DAMAGE:
        # A file that is too damaged to convert still gets its verdicts.
        if root.saved is None:
            raise
        return None


def _step(root: Part, retrain: bool) -> str:
    aim = "convert and fine-tune it" if retrain else "convert it"
    call = f"keras.utils.convert_to_cudnn(model{', retrain=True' * retrain})"
    if root.file is None:
        return f"{aim}: {call}"
    saved = files.SavedFile(root)
    if not saved.is_sure_to_convert():
        return f"load or rebuild the model in Python, and {aim} there: {call}"
    weights = saved.weights_beside() if saved.format == "json" else None
    if saved.format == "json" and weights is None:
        return (
            f"find the file with its weights. To {aim}, keras-cudnn takes that "
            "file as --weights."
        )
    if not (saved.is_edited or any(map(find_spec, limits.BY_BACKEND))):
        aim = f"install jax beside this command, to load the file, and {aim}"
    target = unused_name(saved.path, "cudnn")
    return f"{aim}: {command(saved.path, target, weights, retrain)}"


def command(
    source: pathlib.Path,
    target: pathlib.Path,
    weights: pathlib.Path | None,
    retrain: bool,
) -> str:
    words = ["keras-cudnn", _word(source)]
    words += ["--weights", _word(weights)] if weights else []
    words += ["--fix", _word(target), *["--retrain"] * retrain]
    return shlex.join(words)


def unused_name(beside: pathlib.Path, ending: str) -> pathlib.Path:
    """Returns a path that `--fix` can write, next to `beside` if possible."""
    if beside.name in ("", ".."):
        beside = beside.resolve()
    is_writable = os.access(beside.parent, os.W_OK)
    folder = beside.parent if is_writable else pathlib.Path()
    numbers = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
    paths = (folder / f"{beside.stem[:60]}-{ending}{n}.keras" for n in numbers)
    return next(path for path in paths if not os.path.lexists(path))


def _word(path: pathlib.Path) -> str:
    """A name that starts with a dash would be read as an option."""
    return os.path.join("." if str(path).startswith("-") else "", path)
