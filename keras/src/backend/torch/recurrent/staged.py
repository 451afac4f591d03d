"""Runs a masked LSTM on oneDNN, in stages that have fewer and fewer rows.

A row that ends within a stage runs on zeros until the stage ends. Nothing reads
those steps, but they overwrite the carry, so the layer must not return it.
"""

import numpy as np
import torch

from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.runtime_record import Runtime
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.torch.recurrent import chunks
from keras.src.backend.torch.recurrent import cpu
from keras.src.backend.torch.recurrent import native
from keras.src.backend.torch.recurrent.packing import Packing

# One more call of the op takes about as long as this many steps of one row.
_CALL_SLOTS = 128


def plan(sizes: list[int], batch: int, limit: int) -> list[tuple[int, int]]:
    """Returns each stage's `(steps, rows)`, from a short list of shapes.

    `sizes` counts the rows that reach each step. A stage has at most about
    `limit` slots.
    """
    stages, done = [], 0
    while done < len(sizes):
        rows = min(1 << (sizes[done] - 1).bit_length(), cpu.round_up(batch))
        left = len(sizes) - done
        # The steps that need more than half of these rows.
        crowded = int(np.count_nonzero(np.array(sizes[done:]) > rows // 2))
        # One more stage must save more time than its call takes.
        is_last = (left - crowded) * rows < 2 * _CALL_SLOTS
        wanted = left if is_last else max(crowded, _CALL_SLOTS // rows)
        wanted = max(1, min(wanted, limit // rows))
        steps = cpu.round_up(wanted)
        if (steps - wanted) * rows > _CALL_SLOTS:
            # Rounding up would waste too much, so round down.
            unit = 1 << wanted.bit_length() - 2
            steps = wanted // unit * unit
        stages.append((steps, rows))
        done += steps
    return stages


class StagedKernel(Implementation):
    name, description = "staged", "oneDNN, in stages that skip padding"
    runtime: Runtime = "fused"
    errors = native.ERRORS

    def accepts(self, spec: Spec) -> bool:
        return (
            spec.masked
            and spec.has_values
            and not spec.reads_states
            and cpu.reaches_onednn(spec)
            and cpu.has_op(spec)
        )

    def is_worthwhile(self, spec: Spec) -> bool:
        slots = (spec.batch or 0) * (spec.steps or 0)
        return slots >= _CALL_SLOTS and cpu.op_pays_off(spec)

    def run(self, call: RNNCall) -> RNNResult:
        call = call.with_tensors()
        packing, weights = Packing(call), cpu.lstm_weights(call)
        if not packing.sizes:
            # Every step is masked.
            return cpu.CpuKernel().run(call)
        batch, lengths = packing.batch, packing.lengths[packing.order]
        limit = chunks.slots_per_chunk(call)
        if chunks.needs_gradients(call):
            limit = 2 * call.inputs.shape[:2].numel()
        stages = plan(packing.sizes, batch, limit)

        first = packing.sort(call.states[0])
        spare = (0, 0, 0, max(0, stages[0][1] - batch))
        states = [first, packing.sort(call.states[1])]
        states = [torch.nn.functional.pad(s, spare)[None] for s in states]
        inputs, kept, done = call.inputs, [], 0
        if inputs.requires_grad and torch.is_grad_enabled():
            # This makes their gradient time-major, as on the generic loop.
            inputs = inputs.transpose(0, 1).contiguous().transpose(0, 1)
        for steps, rows in stages:
            step, rank = np.indices((steps, rows)).reshape(2, -1)
            step += done
            is_valid = (rank < batch) & (step < lengths.take(rank, mode="clip"))
            # An unused slot reads any step and is then cleared, so that no
            # value or gradient passes from one row to another.
            x = packing.read(inputs, step * is_valid, rank * is_valid)
            x.index_fill_(0, torch.from_numpy(np.flatnonzero(~is_valid)), 0)
            states = [state[:, :rows] for state in states]
            y, *states = native.call_op(
                call.spec, x.view(steps, rows, -1), states, weights
            )
            if call.spec.return_sequences:
                kept.append(y.flatten(0, 1))
            else:
                (ended,) = np.nonzero(
                    (done < lengths) & (lengths <= done + steps)
                )
                kept.insert(0, y[lengths[ended] - done - 1, ended])
            done += steps

        if not call.spec.return_sequences:
            h = torch.cat([*kept, first[packing.sizes[0] :]])[packing.rank]
            return packing.last_only(call, [h])
        packing.resize([rows for steps, rows in stages for _ in range(steps)])
        history = torch.cat([first, *kept, torch.zeros_like(first[:1])])
        kept.clear()
        return packing.unpack(call, [history])
