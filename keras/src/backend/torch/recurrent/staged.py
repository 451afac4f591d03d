"""A masked LSTM on oneDNN, in stages of fewer and fewer rows."""

import numpy as np
import torch

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.torch.recurrent import cpu
from keras.src.backend.torch.recurrent import native
from keras.src.backend.torch.recurrent import pieces
from keras.src.backend.torch.recurrent.packing import Packing
from keras.src.backend.torch.recurrent.packing import readable

# One more call of the op takes about as long as this many steps of one row.
_CALL_SLOTS = 128
_NOT_ITS_CASE = cudnn.input_blocker(
    "mask",
    "It takes an LSTM with a mask on the host, if nobody reads its carry.",
    "",
)


def plan(sizes: list[int], batch: int, limit: int) -> list[tuple[int, int]]:
    """Stages as `(steps, rows)`: few shapes, and about `limit` slots each."""
    stages, done = [], 0
    while done < len(sizes):
        rows = min(1 << (sizes[done] - 1).bit_length(), cpu.round_up(batch))
        left = len(sizes) - done
        crowded = int(np.count_nonzero(np.array(sizes[done:]) > rows // 2))
        # Narrowing must save more than the call that it costs.
        is_last = (left - crowded) * rows < 2 * _CALL_SLOTS
        wanted = left if is_last else max(crowded, _CALL_SLOTS // rows)
        wanted = max(1, min(wanted, limit // rows))
        steps = cpu.round_up(wanted)
        if (steps - wanted) * rows > _CALL_SLOTS:
            unit = 1 << wanted.bit_length() - 2
            steps = wanted // unit * unit
        stages.append((steps, rows))
        done += steps
    return stages


class StagedKernel(cpu.CpuKernel):
    """A row that ends within a stage runs on, and that is not read."""

    name, description = "staged", "oneDNN, in stages that skip padding"

    @property
    def tuning_key(self) -> str:
        return self.name

    def unsupported(self, spec: Spec) -> list[Blocker]:
        is_readable = spec.masked and spec.context.valid_share
        if spec.cell_type != "lstm" or spec.reads_states or not is_readable:
            return [_NOT_ITS_CASE]
        return super().unsupported(spec)

    def is_worthwhile(self, spec: Spec) -> bool:
        slots = (spec.batch or 0) * (spec.steps or 0)
        return (
            slots >= _CALL_SLOTS
            and spec.dtype != "float64"
            and super().is_worthwhile(spec._replace(masked=False))
        )

    def run(self, call: RNNCall) -> RNNResult:
        call = call.with_tensors()
        packing, weights = Packing(call), cpu.lstm_weights(call)
        batch, lengths = packing.batch, packing.lengths[packing.order]
        limit = pieces.piece_elements(call) // len(call.recurrent_kernel)
        if pieces.needs_gradients(call):
            limit = 2 * call.inputs.shape[:2].numel()
        stages = plan(packing.sizes, batch, limit)

        first = packing.sort(call.states[0])
        spare = (0, 0, 0, max(0, stages[0][1] - batch))
        states = [first, packing.sort(call.states[1])]
        states = [torch.nn.functional.pad(s, spare)[None] for s in states]
        inputs, kept, done = readable(call.inputs), [], 0
        for steps, rows in stages:
            step, rank = np.indices((steps, rows)).reshape(2, -1)
            step += done
            # Padding may hold anything, so a valid step takes its place.
            is_valid = (rank < batch) & (step < lengths.take(rank, mode="clip"))
            x = packing.read(inputs, step * is_valid, rank * is_valid)
            states = [state[:, :rows] for state in states]
            y, *states = native.call_op(
                call, [x.view(steps, rows, -1)], states, weights
            )
            if call.return_sequences:
                kept.append(y.flatten(0, 1))
            else:
                (ended,) = np.nonzero(
                    (done < lengths) & (lengths <= done + steps)
                )
                kept.insert(0, y[lengths[ended] - done - 1, ended])
            done += steps

        if not call.return_sequences:
            h = torch.cat([*kept, first[packing.sizes[0] :]])[packing.rank]
            return packing.last_only(call, [h])
        packing.resize([rows for steps, rows in stages for _ in range(steps)])
        history = torch.cat([first, *kept, torch.zeros_like(first[:1])])
        kept.clear()
        return packing.unpack(call, [history])
