"""Whether `fit` and `predict` compile a model, which keeps it off cuDNN."""

from typing import Any

from keras.src.backend.common import cudnn
from keras.src.utils.cudnn_report.architecture import Part

# These set `supports_jit = False`, or hold a layer that does.
WITHOUT_JIT = frozenset(
    "AugMix HashedCrossing Hashing IntegerLookup RandAugment RandomCrop "
    "RandomPerspective RandomRotation RandomShear RandomTranslation RandomZoom "
    "StringLookup TextVectorization".split()
)
_FIX = (
    "Call model.compile(..., jit_compile=False), and time both ways. A .keras "
    "file keeps that setting, and an .h5 file does not."
)
# What a report says in place of a compiled call's blocker, by its code.
REASONS = {
    "xla": cudnn.input_blocker(
        "xla",
        "With a GPU, Keras compiles this model with XLA, which has no cuDNN "
        "RNN op.",
        _FIX,
    ),
    "tracing": cudnn.input_blocker(
        "tracing",
        "The model has jit_compile=True, and torch.compile gets a loop.",
        _FIX,
    ),
}


def setting(jit_compile: Any, run_eagerly: Any) -> bool | str:
    """Returns `True`, `False` or `"auto"` for these arguments of `compile`."""
    if run_eagerly:
        return False
    return "auto" if jit_compile in (None, "auto") else bool(jit_compile)


def is_asked_for(root: Part, backend: str) -> bool:
    """JAX is left out, because its compiled steps do run cuDNN."""
    if root.jit_compile == "auto":
        return backend == "tensorflow"
    return bool(root.jit_compile) and backend in ("tensorflow", "torch")


def is_refused_by(part: Part) -> bool:
    return part.kind in WITHOUT_JIT or part.option("supports_jit") is False
