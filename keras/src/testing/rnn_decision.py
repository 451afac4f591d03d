from typing import Any

from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import select
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.layers.rnn.glue import describe


def decide(
    layer: Any, inputs: Any = None, mask: Any = None, training: bool = False
) -> tuple[Spec, Implementation | None]:
    """Returns how a call would be described, and what would run it."""
    blockers = layer._cudnn_blockers(layer.cell, training)
    spec = describe.make_spec(
        layer, layer.cell, blockers, training, inputs, mask=mask
    )
    return spec, select(spec, get_table().implementations)
