"""Compares every path with the rolled loop, and the loop with the equations.

`KERAS_RNN_EXAMPLES` sets the number of cases.
"""

import collections
import contextlib
import os
import warnings
from unittest import mock

import numpy as np
import pytest

from keras.src import backend
from keras.src import layers
from keras.src import ops
from keras.src import testing
from keras.src import tree
from keras.src.backend import config
from keras.src.backend.common.dtypes import canonicalize_dtype
from keras.src.backend.common.recurrent.select import may_run
from keras.src.layers.rnn.glue import dispatch
from keras.src.testing import gpu_test_case
from keras.src.testing.gpu_test_case import to_numpy
from keras.src.testing.rnn_reference import reference_rnn

hypothesis = pytest.importorskip("hypothesis")

# A case takes ten times as long on JAX.
DEFAULT_EXAMPLES = 50 if config.backend() == "jax" else 120
EXAMPLES = int(os.environ.get("KERAS_RNN_EXAMPLES", DEFAULT_EXAMPLES))
FEATURES, UNITS = 3, 2
# Of the largest expected value in a tensor, or of 1 if that is larger.
TOLERANCES = {
    "float64": 1e-10,
    "float32": 2e-5,
    "float16": 2e-2,
    "bfloat16": 1.5e-1,
}
# Real cuDNN rounds more coarsely. On an H100, its gradients erred by 2.1e-5.
REAL_GPU_FLOAT32_TOLERANCE = 5e-5
# A value that is listed more often is drawn more often.
CHOICES = {
    "cell": ["LSTM", "LSTM", "GRU"],
    "direction": ["forward", "backward", "backward", "both", "both", "swapped"],
    "merge_mode": ["concat", "sum", "mul", "ave", None],
    "return_sequences": [False, True, True],
    "return_state": [False, True],
    "zero_output_for_mask": [False, False, True],
    "mask": [None] * 3 + ["right"] * 2 + ["left", "holes", "empty", "full"],
    "initial_state": [False, True],
    "stateful": [False] * 4 + [True],
    "training": [False, True, True],
    "dropout": [0.0] * 3 + [0.4, 0.4, 1.0],
    "recurrent_dropout": [0.0] * 7 + [0.4],
    "implementation": [2] * 4 + [1],
    "activation": ["tanh"] * 9 + ["softsign"],
    "use_bias": [True] * 4 + [False],
    "reset_after": [True] * 5 + [False],
    "unroll": [False] * 9 + [True],
    "dtype": ["float32"] * 7 + ["float64", "mixed_float16", "mixed_bfloat16"],
    "batch": [3] * 7 + [1, 1, 0],
    "steps": [3] * 6 + [1, 1, 9, 9, 70],
    # Saturates gates both ways, and beyond any constant that a mask could use.
    "extreme_bias": [0] * 6 + [30, 1e30],
    "gpu": [True] * 3 + [False],
    "compiled": [False] * 24 + [True],
    "implementation_index": [None] * 8 + [0, 1, 2, 3],
}
Case = collections.namedtuple("Case", ["seed", *CHOICES])


def case_from_seed(seed):
    rng = np.random.default_rng(seed)
    return Case(seed, *(v[rng.integers(len(v))] for v in CHOICES.values()))


# Drawn field by field, cases would crowd around the simplest one.
CASES = hypothesis.strategies.integers(0, 2**32).map(case_from_seed)
# Random draws seldom bring these together.
HOLES = Case(0, *(values[0] for values in CHOICES.values()))._replace(
    direction="backward", return_sequences=True, mask="holes", steps=9
)


def make_layer(case, **overrides):
    names = "return_sequences return_state zero_output_for_mask stateful dtype"
    names += " dropout recurrent_dropout implementation activation use_bias"
    names += " reset_after" if case.cell == "GRU" else ""
    arguments = {name: getattr(case, name) for name in names.split()}

    def make(go_backwards):
        return getattr(layers, case.cell)(
            UNITS,
            go_backwards=go_backwards,
            seed=7,
            kernel_initializer="zeros",
            recurrent_initializer="zeros",
            **arguments,
            **overrides,
        )

    layer = make(case.direction in ("backward", "swapped"))
    if case.direction in ("both", "swapped"):
        layer = layers.Bidirectional(
            layer,
            backward_layer=make(not layer.go_backwards),
            merge_mode=case.merge_mode,
            dtype=case.dtype,
        )
    layer.build((case.batch, case.steps, FEATURES))
    rng = np.random.default_rng(case.seed)
    for weight in layer.trainable_weights:
        weight.assign(rng.normal(0, 0.5, weight.shape).astype(weight.dtype))
        if weight.name == "bias" and "16" not in case.dtype:
            signs = rng.choice([-1, 0, 0, 1], weight.shape)
            # A GRU's reset gate multiplies its second bias: 0 times huge.
            signs[1:] *= signs.ndim == 1
            weight.assign_add((case.extreme_bias * signs).astype(weight.dtype))
    return layer


def make_batches(case):
    """Returns `(x, initial states, mask)` for each call."""
    rng = np.random.default_rng(case.seed + 1)
    dtype = canonicalize_dtype(case.dtype.removeprefix("mixed_"))
    count = case.initial_state * (2 if case.cell == "LSTM" else 1)
    count *= 2 if case.direction in ("both", "swapped") else 1

    def normal(*shape):
        return ops.convert_to_tensor(rng.normal(size=shape), dtype)

    def draw_mask():
        lengths = rng.integers(1, case.steps + 1, (case.batch, 1))
        mask = np.arange(case.steps) < lengths
        if case.mask == "left":
            mask = mask[:, ::-1].copy()
        elif case.mask == "holes":
            mask = rng.random(mask.shape) < 0.6
        elif case.mask == "empty":
            mask[:1] = False
        elif case.mask == "full":
            mask[:] = True
        return ops.convert_to_tensor(mask) if case.mask else None

    return [
        (
            normal(case.batch, case.steps, FEATURES),
            [normal(case.batch, UNITS) for _ in range(count)],
            draw_mask(),
        )
        for _ in range(2 if case.stateful else 1)
    ]


def loss_of(outputs):
    """Weighs each element differently, so that no error cancels another."""
    rng = np.random.default_rng(0)
    total = 0
    for output in outputs:
        scale = rng.uniform(-1, 1, tuple(output.shape[1:]))
        total += ops.sum(output * ops.convert_to_tensor(scale, output.dtype))
    return total


def run_tensorflow(case, layer, x, states, mask):
    import tensorflow as tf

    def run(x, states):
        with tf.GradientTape() as tape:
            tape.watch([x, states])
            outputs = tree.flatten(layer(x, **keywords(case, states, mask)))
            loss = loss_of(outputs)
        weights = [weight.value for weight in layer.trainable_weights]
        sources = [x, *states, *weights]
        gradients = tape.gradient(loss, sources, unconnected_gradients="zero")
        return outputs, [tf.convert_to_tensor(g) for g in gradients]

    if case.compiled:
        run = tf.function(run, autograph=False)
    return run(x, states)


def run_torch(case, layer, x, states, mask):
    import torch

    x, *states = (t.detach().requires_grad_() for t in (x, *states))
    outputs = tree.flatten(layer(x, **keywords(case, states, mask)))
    sources = [x, *states, *(w.value for w in layer.trainable_weights)]
    return outputs, torch.autograd.grad(
        loss_of(outputs), sources, materialize_grads=True
    )


def run_jax(case, layer, x, states, mask):
    import jax

    def loss(x, states, weights, others):
        outputs, others = layer.stateless_call(
            weights, others, x, **keywords(case, states, mask)
        )
        return loss_of(tree.flatten(outputs)), (tree.flatten(outputs), others)

    weights = [v.value for v in layer.trainable_variables]
    others = [v.value for v in layer.non_trainable_variables]
    run = jax.jit(jax.grad(loss, argnums=(0, 1, 2), has_aux=True))
    # Op by op, a long sequence takes longer to run than to compile.
    with jax.disable_jit(not case.compiled and case.steps < 9):
        gradients, (outputs, others) = run(x, states, weights, others)
    for variable, value in zip(layer.non_trainable_variables, others):
        variable.assign(value)
    return outputs, gradients


def run_numpy(case, layer, x, states, mask):
    return tree.flatten(layer(x, **keywords(case, states, mask))), []


def keywords(case, states, mask):
    states = states or None
    return {"initial_state": states, "mask": mask, "training": case.training}


def forced_candidate(case):
    """Picks any implementation that accepts, worthwhile or not."""
    if case.implementation_index is None:
        return contextlib.nullcontext()

    def pick(spec, implementations):
        accepting = [x for x in implementations if may_run(x, spec)]
        if not accepting:
            return None
        return accepting[~(case.implementation_index % len(accepting))]

    return mock.patch.object(dispatch, "select", pick)


def directions_of(layer):
    if isinstance(layer, layers.Bidirectional):
        return [layer.forward_layer, layer.backward_layer]
    return [layer]


def expected_outputs(case, layer, x, states, mask):
    """What the equations give, from the layer's present weights and state."""
    (x,), states = to_numpy(x), to_numpy(states)
    mask = np.ones(x.shape[:2]) if mask is None else to_numpy(mask)[0]
    outputs, final = [], []
    for i, part in enumerate(directions_of(layer)):
        count = len(part.state_size)
        start = states[i * count :][:count] or to_numpy(part.states or [])
        sequence, end = reference_rnn(
            part.get_config(),
            to_numpy(part.trainable_weights),
            x,
            mask,
            start or [np.zeros((case.batch, UNITS))] * count,
            starts_from_state=config.backend() in ("jax", "numpy"),
        )
        if case.return_sequences:
            outputs.append(sequence[:, ::-1] if i else sequence)
        else:
            outputs.append(sequence[:, -1])
        final += end
    if len(outputs) == 2 and case.merge_mode:
        a, b = outputs
        merged = {"sum": a + b, "mul": a * b, "ave": (a + b) / 2}
        outputs = [merged.get(case.merge_mode, np.concatenate([a, b], -1))]
    return outputs + (final if case.return_state else [])


class SameAnswerPropertyTest(testing.TestCase):
    def test_cpu_and_simulated_gpu(self):
        if backend.rnn.is_cudnn_available():
            self.skipTest("Needs a CPU")
        has_gpu = config.backend() in gpu_test_case.GPU_BACKENDS
        self.check_cases(gpu_test_case.simulated_gpu if has_gpu else None)

    @pytest.mark.gpu
    def test_real_gpu(self):
        if not backend.rnn.is_cudnn_available():
            self.skipTest("Needs a GPU")
        # Entering this for each case would make JAX compile every op again.
        kernel = self.enterContext(gpu_test_case.real_gpu())

        def count_from_zero():
            kernel.forward = 0
            return contextlib.nullcontext(kernel)

        with mock.patch.dict(TOLERANCES, float32=REAL_GPU_FLOAT32_TOLERANCE):
            self.check_cases(count_from_zero, always=True)

    def check_cases(self, gpu, always=False):
        runtimes = collections.Counter()

        @hypothesis.seed(19647)
        @hypothesis.settings(
            max_examples=EXAMPLES,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(CASES)
        @hypothesis.example(HOLES)
        @hypothesis.example(HOLES._replace(training=True))
        @hypothesis.example(HOLES._replace(training=True, dropout=0.4))
        def check(case):
            hypothesis.note(case)
            on_gpu = gpu and (case.gpu or always)
            with gpu() if on_gpu else contextlib.nullcontext() as kernel:
                runtimes[self.check_case(case, kernel)] += 1

        with warnings.catch_warnings():
            warnings.filterwarnings("error", "(?s).*The kernel could not run")
            check()
        print(f"{config.backend()}: {dict(runtimes)}")
        if gpu:
            self.assertGreater(runtimes["cudnn"], EXAMPLES // 20)

    def check_case(self, case, kernel):
        run = globals()[f"run_{config.backend()}"]
        loop = make_layer(case, use_cudnn=False)
        fast = make_layer(case, unroll=case.unroll)
        tolerance = TOLERANCES[canonicalize_dtype(loop.compute_dtype)]
        tolerance *= max(1, case.steps / 9)
        drops = case.training and (case.dropout % 1 or case.recurrent_dropout)
        for batch in make_batches(case):
            exact = expected_outputs(case, loop, *batch)
            outputs, gradients = run(case, loop, *batch)
            if not drops:
                self.assertWithin(outputs, exact, tolerance, "equations")
            with forced_candidate(case):
                fast_outputs, fast_gradients = run(case, fast, *batch)
            self.assertWithin(fast_outputs, outputs, tolerance, "outputs")
            self.assertWithin(fast_gradients, gradients, tolerance, "gradients")
            for actual, expected in zip(fast_outputs, outputs):
                self.assertEqual(actual.dtype, expected.dtype)
        if kernel:
            claims = any("cudnn" in x.last_runtime for x in directions_of(fast))
            self.assertEqual(claims, kernel.forward > 0)
        return fast.last_runtime

    def assertWithin(self, actual, expected, tolerance, what):
        for a, e in zip(to_numpy(actual), to_numpy(expected), strict=True):
            scale = np.abs(e).max(initial=1)
            self.assertTrue(np.isfinite(scale), what)
            self.assertAllClose(a, e, atol=tolerance * scale, rtol=0, msg=what)
