"""What choosing an implementation reads from a layer and from its cell."""

from collections.abc import Callable
from typing import Any
from typing import Protocol

from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.runtime_record import RuntimeRecord
from keras.src.backend.common.recurrent.spec import CellType
from keras.src.backend.common.recurrent.spec import Tensor


class Cell(Protocol):
    built: bool
    compute_dtype: str
    units: int
    use_bias: bool
    activation: Callable[[Tensor], Tensor]
    recurrent_activation: Callable[[Tensor], Tensor]
    dropout: float
    recurrent_dropout: float
    kernel: Tensor
    recurrent_kernel: Tensor
    bias: Tensor | None
    _builtin_type: CellType
    _called: bool

    def get_dropout_mask(self, step_input: Tensor) -> Any: ...

    def get_recurrent_dropout_mask(self, step_input: Tensor) -> Any: ...


class RecurrentLayer(Protocol):
    name: str
    cell: Cell
    compute_dtype: str
    go_backwards: bool
    return_sequences: bool
    return_state: bool
    stateful: bool
    supports_jit: bool
    unroll: bool
    use_cudnn: bool | str
    zero_output_for_mask: bool
    _cudnn_cell_type: CellType
    _last_call: Any
    _runtime_record: RuntimeRecord

    def get_initial_state(self, batch_size: Any) -> list[Tensor]: ...

    def _cudnn_blockers(self, cell: Cell, training: bool) -> list[Blocker]: ...

    def _maybe_reset_dropout_masks(self, cell: Cell) -> None: ...
