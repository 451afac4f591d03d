"""Two ways to put a kernel and a loop in one graph, for its device to pick."""

import uuid
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras.src.backend.common.recurrent.export_scope import get_export_format
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent.gradients import Function
from keras.src.backend.tensorflow.recurrent.gradients import Passes
from keras.src.backend.tensorflow.recurrent.gradients import Tensors
from keras.src.backend.tensorflow.recurrent.gradients import once_per_graph
from keras.src.backend.tensorflow.recurrent.gradients import trace

# In a SavedModel, this marks each op that picks between kernel and loop.
OP_NAME = "keras_rnn_by_device"


class _OnlyOn(Passes):
    """Runs `passes` on one kind of device, and their loop anywhere else.

    The loop saves nothing, so its backward pass repeats its forward pass.
    """

    def __init__(self, device: str, passes: Passes) -> None:
        self.device, self.passes = device, passes
        self.saved_dtypes = passes.saved_dtypes
        self.overwrites_saved = passes.overwrites_saved
        self.may_need_gradients = internals.could_possibly_record()

    def _shared(self, name: Any, tensors: Any, make: Callable[[], Any]) -> Any:
        """The functions that `make` traces, or those of an equal call."""
        # The TFLite converter fails on two calls of one loop, so a graph for
        # inference shares nothing. It is quick to trace anyway.
        if not self.may_need_gradients:
            return make()
        return once_per_graph((self.passes.identity(), name), tensors, make)

    def _either(self, kernel: Function, loop: Function, *tensors: Any) -> Any:
        """Calls `kernel` on `self.device`, and `loop` on any other device."""
        raise NotImplementedError

    def loop(self, key: Tensor, operands: Tensors) -> Tensors:
        return self.passes.loop(key, operands)

    def forward(self, key: Tensor, operands: Tensors) -> Tensors:
        pair = (self.passes.forward, self._loop_forward)
        return self._either(*pair, key, operands)

    def repeatable_backward(self, key: Tensor, *tensors: Tensors) -> Tensors:
        pair = (self._after_any_forward, self._loop_backward)
        return self._either(*pair, key, *tensors)

    def _loop_forward(self, key: Tensor, operands: Tensors) -> Tensors:
        # Both branches must give as many tensors, so scalars stand in for what
        # the kernel saves. They have no static shape, since its shapes differ.
        saved = [
            tf.compat.v1.placeholder_with_default(tf.zeros((), dtype), None)
            for dtype in self.saved_dtypes
        ]
        return [*self.loop(key, operands), *saved]

    def _loop_backward(self, key: Tensor, *tensors: Tensors) -> Tensors:
        return self.passes.loop_backward(key, *tensors[:2])

    def _after_any_forward(self, key: Tensor, *tensors: Tensors) -> Tensors:
        """The kernel's backward pass, even if the loop ran the forward one."""
        _, seeds, outputs = tensors
        if not self.saved_dtypes:
            return self.passes.repeatable_backward(key, *tensors)
        # The rank is 0 if the loop ran, and the host knows it without waiting.
        saved_rank = tf.rank(outputs[len(seeds)])
        branches = (self._both_passes, self.passes.repeatable_backward)
        return self._case(saved_rank, branches, key, *tensors)

    def _both_passes(self, key: Tensor, *tensors: Tensors) -> Tensors:
        operands, seeds, _ = tensors
        outputs = self.passes.forward(key, operands)
        return self.passes.backward(key, operands, seeds, outputs)

    def _case(self, index: Tensor, branches: Any, *tensors: Any) -> Tensors:
        """Calls `branches[index]`, or the last branch if there is no such one.

        `tf.switch_case` would need a device for the ops of every branch, and
        so would fail on cuDNN's where there is no GPU.

        On a GPU, no tensor that goes in or out may be an `int32`, because the
        op and its branches would disagree on which memory holds it.
        """

        def make() -> list[Any]:
            return [trace(branch, *tensors) for branch in branches]

        names = tuple(branch.__name__ for branch in branches)
        functions = self._shared(names, tensors, make)
        for function in functions:
            function.add_to_graph()
        results = tf.raw_ops.Case(
            branch_index=index,
            input=[x for x in tf.nest.flatten(tensors) if x is not None],
            Tout=functions[0].output_dtypes,
            branches=functions,
            name=OP_NAME,
        )
        # The op could state these shapes, but Grappler would misread them.
        for result, a, b in zip(results, *(f.output_shapes for f in functions)):
            result.set_shape(a.most_specific_compatible_shape(b))
        # TensorFlow's own rule for `tf.vectorized_map` takes each row's index
        # to differ, and then supports only one result.
        results[0].op.pfor_converter = internals.vectorize_as_loop
        return results


class Branched(_OnlyOn):
    """The graph asks for its device when it runs, and takes that branch.

    The answer is in host memory, so nothing waits for it. Grappler,
    TensorFlow's graph optimizer, drops the other branch if it runs. XLA and
    the TFLite converter keep only the loop.
    """

    def backward(self, key: Tensor, *tensors: Tensors) -> Tensors:
        # Running on the forward pass's device gives the same branch as there.
        _, _, outputs = tensors
        with tf.device(None), tf.device(outputs[0].device):
            pair = (self.passes.backward, self._loop_backward)
            return self._either(*pair, key, *tensors)

    def _either(self, kernel: Function, loop: Function, *tensors: Any) -> Any:
        # Each `Case` gets its own index, as Grappler crashes on a shared one.
        index = tf.raw_ops.DeviceIndex(device_names=[self.device])
        if get_export_format() == "tf_saved_model":
            index = self._same_for_all_rows(index)
        return self._case(index, (kernel, loop), *tensors)

    def _same_for_all_rows(self, index: Tensor) -> Tensor:
        """`index` as a size, which `tf.vectorized_map` knows not to vary.

        A loaded `Case` needs that, as it has only TensorFlow's own rule. If
        Grappler does not run, the host waits for this.
        """

        def zero() -> Tensors:
            return [tf.constant(0, "int64")]

        def one() -> Tensors:
            return [tf.constant(1, "int64")]

        # The TFLite converter resolves a `DeviceIndex` only for a `Case`.
        (number,) = self._case(index, (zero, one))
        return tf.size(tf.range(number))


class SwappedIn(_OnlyOn):
    """The graph calls the loop, which is all that any converter sees.

    Grappler swaps in the kernel. It does not always run, so this only serves
    to speed up a graph for which the loop is good enough.
    """

    def backward(self, key: Tensor, *tensors: Tensors) -> Tensors:
        return self.repeatable_backward(key, *tensors)

    def _either(self, kernel: Function, loop: Function, *tensors: Any) -> Any:
        def make() -> tuple[Any, Any]:
            # The TFLite converter gives a meaning to a name such as "lstm_1".
            interface = f"keras_rnn_{uuid.uuid4().hex}"

            def implement(function: Function, device: str) -> Any:
                marks = {
                    "api_implements": interface,
                    "api_preferred_device": device,
                }
                return trace(function, *tensors, experimental_attributes=marks)

            elsewhere = "GPU" if self.device == "CPU" else "CPU"
            return implement(kernel, self.device), implement(loop, elsewhere)

        name = (self.device, kernel.__name__)
        traced_kernel, traced_loop = self._shared(name, tensors, make)
        traced_kernel.add_to_graph()
        with tf.name_scope(OP_NAME):
            return traced_loop(*tensors)
