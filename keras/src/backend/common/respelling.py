"""Recognizes an activation that is one of Keras's own in another form."""

from typing import Any

_LAYER = "keras.src.layers.activations.activation"
# In these, a function called `tanh`, `sigmoid` or `relu` is just that.
_LIBRARIES = (
    "jax.",
    "keras.src.activations.",
    "keras.src.ops.",
    "tensorflow.",
    "torch.",
)


def saved_name(name: str) -> str:
    """Stands for a saved `Activation` layer around the function `name`."""
    return f"Activation({name})"


def plain_name(activation: Any) -> str | None:
    """Returns "tanh" for `Activation("tanh")` or a framework's own tanh."""
    # The `keras-cudnn` command imports this module without the rest of Keras.
    if type(activation).__module__ == _LAYER:
        if activation.activity_regularizer:
            return None
        return plain_name(activation.activation)
    name = getattr(activation, "__name__", activation)
    if not isinstance(name, str):
        return None
    if name.startswith("Activation("):
        return name[len("Activation(") : -1]
    module = f"{getattr(activation, '__module__', '')}."
    return name if module.startswith(_LIBRARIES) else None
