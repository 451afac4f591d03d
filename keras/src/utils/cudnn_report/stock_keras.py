"""Says where Keras 3.16.0 without these patches would still miss cuDNN."""

from collections.abc import Iterator

from keras.src.backend.common.recurrent import mask_propagation
from keras.src.utils.cudnn_report import lost_masks
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.conversion import by_reason
from keras.src.utils.cudnn_report.nvidia_gpu import CELL_TYPES


def misses(root: Part) -> list[str]:
    """Lists the reasons, except the arguments that `remaining` has."""
    prefix = f"{root.path}/"
    pairs = [
        (part.path.removeprefix(prefix), reason)
        for part in root.walk()
        if getattr(part.layer, "use_cudnn", True)
        for reason in _reasons(part)
    ]
    if any(part.kind in ("LSTM", "GRU") for part in root.walk()):
        pairs += [
            (
                part.path.removeprefix(prefix),
                "With a mask, cuDNN runs only on TensorFlow, and only if all "
                "padding is at the end of each row.",
            )
            for part in root.walk()
            if lost_masks.makes_mask(part)
        ]
    return by_reason(pairs)


def differences(root: Part) -> list[str]:
    if not mask_propagation.record_for(root.layer):
        return []
    return [
        "The model passes masks through its recurrent layers. Unpatched Keras "
        "opens it, but may predict otherwise on padded rows."
    ]


def _reasons(part: Part) -> Iterator[str]:
    if part.kind in ("LSTM", "GRU"):
        if part.option("use_bias") is False:
            yield "use_bias=False rules out cuDNN there."
        if part.kind == "GRU":
            yield "JAX has no cuDNN GRU, patched or not."
        elif part.option("compute_dtype") in ("float16", "bfloat16"):
            yield "JAX's cuDNN LSTM takes only float32, patched or not."
    elif part.kind in ("RNN", "SimpleRNN"):
        if all(cell.kind in CELL_TYPES for cell in part.cells()):
            yield "Only LSTM and GRU layers use cuDNN there."
