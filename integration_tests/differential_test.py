"""The same seeded programs in stock Keras and in this build.

Outputs, states, gradients, dtypes, strides, in-place operations, losses,
warnings and errors must agree, except as `INTENDED` and `INTENDED_RESULTS` say.
Each layer meets a few conditions here, and many more under `-m exhaustive`.
"""

import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from integration_tests.oracle.cases import CALLS
from integration_tests.oracle.cases import MASKS
from integration_tests.oracle.cases import RETURNS
from integration_tests.oracle.cases import Case
from integration_tests.oracle.outcome import differences
from integration_tests.oracle.outcome import value_differences
from integration_tests.oracle.workers import run

BACKENDS = tuple(CALLS)
EXHAUSTIVE = pytest.mark.exhaustive
TORCH_BY_DEFAULT = [
    "torch",
    pytest.param("jax", marks=EXHAUSTIVE),
    pytest.param("tensorflow", marks=EXHAUSTIVE),
]
TOLERANCES = {"float32": 1e-4, "mixed_float16": 3e-2, "mixed_bfloat16": 0.2}


class Intended(NamedTuple):
    """A kind of case in which stock Keras is wrong, and this build differs.

    `reference` turns such a case into one for which stock Keras is right.
    """

    reason: str
    backend: str
    example: Case
    applies: Callable[[Case], bool]
    reference: Callable[[Case], Case] = lambda case: case.with_argument(
        "use_cudnn=False"
    )


def has_own_kernel(case):
    """Whether stock Keras may run this on a CPU without calling the cell."""
    return case.mask == "unmasked" and case.layer.startswith(("LSTM(", "GRU("))


CELL_CHANGES = ("patched_class", "patched_instance", "subclassed")
TORCH_CELL_CHANGES = (
    *("forward_hook", "forward_pre_hook", "backward_hook", "global_hook"),
    *("activity_regularizer", "pruned", "quantised"),
)
INTENDED = [
    Intended(
        "An unrolled layer treats masked steps as the rolled one does",
        "torch",
        Case("LSTM(unroll=True, go_backwards=True)", "right", "tiny"),
        lambda case: "unroll" in case.layer and case.mask != "unmasked",
        lambda case: case._replace(
            layer=case.layer.replace("unroll=True", "unroll=False")
        ),
    ),
    Intended(
        "With implementation=1, each gate has its own dropout mask",
        "torch",
        Case("LSTM(implementation=1, dropout=0.3)"),
        lambda case: "implementation=1, dropout" in case.layer,
    ),
    Intended(
        "dropout=1.0 drops nothing, as in the cell",
        "torch",
        Case("GRU(dropout=1.0)"),
        lambda case: "dropout=1.0" in case.layer and has_own_kernel(case),
    ),
    Intended(
        "A GRU without a bias runs in half precision",
        "jax",
        Case("GRU(use_bias=False)", size="tiny", dtype="mixed_float16"),
        lambda case: case.layer == "GRU(use_bias=False)"
        and case.dtype != "float32"
        and has_own_kernel(case),
    ),
    Intended(
        "Whatever observes or changes the cell runs without a mask too",
        "torch",
        Case("LSTM()", change="patched_class"),
        lambda case: case.change in CELL_CHANGES + TORCH_CELL_CHANGES
        and case.change != "global_hook"
        and has_own_kernel(case),
    ),
]
# Each is a backend, a program, and words that only this build's result or error
# contains.
INTENDED_RESULTS = [
    ("torch", "LSTM(2, use_cudnn=True)(x)", "cuDNN cannot be used"),
    ("jax", "GRU(2, use_cudnn=True)(x)", "cuDNN cannot be used"),
    ("numpy", "LSTM(2, 'relu', use_cudnn=True)(x)", "activation='relu'"),
    ("numpy", "GRU(2, use_cudnn=False).get_config()", "'use_cudnn': False"),
    ("tensorflow", "LSTM(2)(framework.RaggedTensor.from_tensor(x))", "mask"),
]

LAYERS = [
    "LSTM()",
    "GRU()",
    "SimpleRNN()",
    "RNN(LSTMCell())",
    "RNN(GRUCell(), go_backwards=True)",
    "RNN([LSTMCell(), LSTMCell()])",
    "Bidirectional(LSTM())",
    "Bidirectional(GRU(), merge_mode='sum')",
    "LSTM(go_backwards=True)",
    "LSTM(stateful=True)",
    "GRU(stateful=True, zero_output_for_mask=True)",
    "LSTM(dropout=0.3)",
    "LSTM(recurrent_dropout=0.3)",
    "GRU(dropout=0.2, recurrent_dropout=0.3, seed=7)",
    "LSTM(activation='relu')",
    "GRU(reset_after=False)",
    "LSTM(use_bias=False, zero_output_for_mask=True)",
    "GRU(use_bias=False)",
    "GRU(go_backwards=True, dropout=0.3)",
    "GRU(activation='softsign', recurrent_activation='hard_sigmoid')",
    "GRU(reset_after=False, recurrent_dropout=0.3, use_bias=False)",
    "LSTM(activation='softmax')",
    "LSTM(activation=None, go_backwards=True)",
    "LSTM(implementation=1, dropout=0.3)",
    "LSTM(dropout=1.0)",
    "LSTM(activity_regularizer='l2', recurrent_regularizer='l1')",
    "LSTM(unroll=True)",
    "GRU(unroll=True, zero_output_for_mask=True)",
    "SimpleRNN(activation='relu', use_bias=False, go_backwards=True)",
    "SimpleRNN(dropout=0.2, recurrent_dropout=0.3, stateful=True)",
    "RNN(SimpleRNNCell(), zero_output_for_mask=True)",
    "RNN(LSTMCell(dropout=0.2, recurrent_dropout=0.3), stateful=True)",
    "RNN([GRUCell(dropout=0.2), LSTMCell(dropout=0.2)], go_backwards=True)",
    "RNN([GRUCell(units=5), SimpleRNNCell()], zero_output_for_mask=True)",
    "Bidirectional(LSTM(go_backwards=True), None, backward_layer=LSTM())",
    "Bidirectional(LSTM(stateful=True, dropout=0.3))",
    "Bidirectional(GRU(), backward_layer=GRU(units=5, go_backwards=True))",
    "Bidirectional(SimpleRNN(), merge_mode='mul')",
]
# JAX and TensorFlow compile for seconds, so their default run has only these.
COMPILED_CASES = [
    Case("LSTM()", "right", "real", state="given"),
    Case("GRU(zero_output_for_mask=True)", "left", "real", "sequences"),
    Case("LSTM(go_backwards=True)", "empty_rows", "real", "states"),
    Case("LSTM(stateful=True)", "unmasked", "step", dtype="mixed_float16"),
    Case("GRU(reset_after=False, recurrent_dropout=0.3)", "holes", "real"),
    Case("Bidirectional(GRU(dropout=0.3))", "right", "tiny", "last"),
    Case("RNN([SimpleRNNCell(), LSTMCell(use_bias=False)])", "left", "real"),
    Case("LSTM()", "right", "real", "last", change="patched_class"),
    Case("LSTM()", "right", "real", "states", change="first_gate_open"),
]
CHANGES = (*CELL_CHANGES, "other_activation", "parametrised", "frozen")
COPIES = ("pickled", "deep_copied")
EXTREMES = [
    ("LSTM()", "first_gate_open"),
    ("LSTM()", "second_gate_shut"),
    ("GRU()", "first_gate_shut"),
    ("LSTM()", "huge_inputs"),
]


def drawn(backend, layer, mask, sizes):
    """Picks a case's other conditions at random, the same in every run."""
    choose = random.Random(f"{backend} {layer} {mask} {sizes}").choice
    size, call = choose(sizes), choose(CALLS[backend])
    dtype = choose([*TOLERANCES, *["float32"] * 5])
    # Where these activations bend, a rounding error changes the gradient. A
    # large or half-precision case would be likely to hit such a point.
    if "relu" in layer or "hard_sigmoid" in layer:
        size, dtype = size.replace("real", "medium"), "float32"
    if "unroll" in layer and size != "step":
        size = "tiny"
    if "stateful" in layer and call == "dynamic":
        call = "compiled"
    if "regularizer" in layer and backend != "torch":
        call = "eager"
    state = choose(["default", "given"])
    return Case(layer, mask, size, choose(RETURNS), call, dtype, state)


def default_cases(backend):
    if backend != "numpy":
        for case in COMPILED_CASES:
            yield case._replace(call=CALLS[backend][0])
    if backend in ("jax", "tensorflow"):
        yield Case("LSTM()", "right", "real", "last", CALLS[backend][1])
        return
    for index, layer in enumerate(LAYERS):
        yield drawn(backend, layer, MASKS[index % 7], ["step", "tiny"])
        if backend == "torch":
            yield drawn(backend, layer, MASKS[index % 5], ["medium"])
    if backend == "numpy":
        return
    for layer in ("LSTM()", "GRU()"):
        yield Case(layer, "unmasked", "real", "last")
        yield Case(layer, "unmasked", "step")
        for change in (*CHANGES, *TORCH_CELL_CHANGES, "gradient_hook", *COPIES):
            yield Case(layer, "right", change=change)
    for change in (*CELL_CHANGES, *TORCH_CELL_CHANGES):
        yield Case("LSTM()", change=change)
    for layer in ("SimpleRNN()", "RNN([GRUCell(), GRUCell()])"):
        yield Case(layer, change="forward_hook")
        yield Case(layer, change="patched_class")
    yield Case("Bidirectional(LSTM())", "left", change="forward_hook")
    for layer, change in EXTREMES:
        yield Case(layer, "right", change=change)


def more_cases(backend):
    for index, layer in enumerate(LAYERS):
        for mask in MASKS if backend in ("torch", "numpy") else ():
            yield drawn(backend, layer, mask, ["step", "tiny", "medium"])
        if backend != "numpy":
            yield drawn(backend, layer, MASKS[index % 5], ["real"])
    call = CALLS[backend][0]
    for layer, change in EXTREMES:
        yield Case(layer, "holes", "real", call=call, change=change)
    for change in (*CHANGES, *COPIES):
        yield Case("GRU()", "right", "real", call=call, change=change)


def layer_parameters():
    for backend in BACKENDS:
        marks = dict.fromkeys(default_cases(backend), ())
        for case in more_cases(backend):
            marks.setdefault(case, EXHAUSTIVE)
        for case, mark in marks.items():
            name = f"{backend}-{case}"
            yield pytest.param(backend, case, id=name, marks=mark)


def tuned_loops(backend, case):
    """Names the loops that autotuning could put in this case's trace."""
    is_plain = case.layer.startswith(("LSTM(", "GRU(")) and not (
        "unroll" in case.layer or case.change in CHANGES
    )
    is_traced = case.call in ("compiled", "dynamic")
    if not (is_plain and is_traced and case.size == "real"):
        return []
    is_padded = case.mask != "unmasked" and case.dtype == "float32"
    if backend == "jax":
        return ["lanes" if is_padded else "unrolled"]
    if "dropout" in case.layer:
        return []
    if not is_padded or "reset_after" in case.layer:
        return ["xla_loop"]
    # The XLA loop compiles slowly, so it gets only one kind of padding.
    return ["packed_loop"] + (["xla_loop"] if case.mask == "left" else [])


def run_build(backend, loop, *program):
    """`loop` names one that autotuning may choose, or is `None`."""
    forcing = ("tuned:run_on", loop) if loop else ()
    return run("build", backend, *forcing, *program)


def assert_none(found):
    if found:
        pytest.fail("\n".join(found))


def on_stock(backend, *program):
    outcome = run("stock", backend, *program)
    if outcome.error_types:
        pytest.fail(f"Stock Keras fails:\n{outcome.traceback}")
    return outcome


def assert_same(backend, *program, tolerance=TOLERANCES["float32"], loops=()):
    """Compares the default, and each of autotuning's `loops`, with stock."""
    expected = on_stock(backend, *program)
    assert expected.values
    for loop in (*loops, None):
        actual = run_build(backend, loop, *program)
        found = differences(actual, expected, tolerance)
        assert_none([f"{loop or 'default'}: {text}" for text in found])
    return actual


@pytest.mark.parametrize("backend, case", list(layer_parameters()))
def test_layer(backend, case):
    program, tolerance = "calls:call_layer", TOLERANCES[case.dtype]
    intended = next((i for i in INTENDED if i.applies(case)), None)
    if intended is None:
        loops = tuned_loops(backend, case)
        assert_same(backend, program, case, tolerance=tolerance, loops=loops)
        return
    expected = on_stock(backend, program, intended.reference(case))
    actual = run("build", backend, program, case)
    assert_none(value_differences(actual, expected, tolerance))


@pytest.mark.parametrize("intended", INTENDED, ids=lambda i: i.reason)
def test_an_intended_difference_is_one(intended):
    backend, case = intended.backend, intended.example
    assert intended.applies(case)
    test_layer(backend, case)
    right = on_stock(backend, "calls:call_layer", intended.reference(case))
    stock = run("stock", backend, "calls:call_layer", case)
    assert value_differences(stock, right, TOLERANCES[case.dtype])


@pytest.mark.parametrize("backend, expression, words", INTENDED_RESULTS)
def test_an_intended_result(backend, expression, words):
    def says(keras):
        outcome = run(keras, backend, "programs:evaluate", expression)
        message = outcome.error.partition("Arguments received")[0]
        return words in f"{message} {outcome.values}"

    assert says("build") and not says("stock")


@pytest.mark.parametrize("backend", TORCH_BY_DEFAULT)
def test_nan_in_padding_changes_no_output(backend):
    """Stock's gradients become NaN. This build's may stay finite."""
    clean = Case("LSTM()", "right", "real", call=CALLS[backend][0])
    dirty = clean._replace(change="nan_in_padding")
    expected = on_stock(backend, "calls:call_layer", clean)
    tolerance = TOLERANCES["float32"]
    for loop in (None, *tuned_loops(backend, dirty)):
        actual = run_build(backend, loop, "calls:call_layer", dirty)
        for outcome in (expected, actual):
            outcome.values = {
                name: value
                for name, value in outcome.values.items()
                if "output" in name
            }
        assert_none(value_differences(actual, expected, tolerance))


@pytest.mark.parametrize("backend", TORCH_BY_DEFAULT)
def test_fit(backend):
    assert_same(backend, "programs:fit_a_text_model")


TORCH_PROGRAMS = (
    *("gradients_as_a_vector", "second_order", "transforms"),
    *("backward_twice", "torch_modes"),
)


@pytest.mark.parametrize("mask", ["unmasked", "right"])
@pytest.mark.parametrize("layer", ["LSTM()", "GRU()", "LSTM(activation='elu')"])
class TestOnTorch:
    @pytest.mark.parametrize("program", TORCH_PROGRAMS)
    def test_program(self, program, layer, mask):
        case = Case(layer, mask, returns="sequences")
        assert_same("torch", f"programs:{program}", case)

    def test_truncated_backpropagation(self, layer, mask):
        case = Case(layer, mask, returns="states")
        assert_same("torch", "programs:truncated_backpropagation", case)

    def test_cpu_autocast(self, layer, mask):
        case = Case(layer, mask, returns="last")
        tolerance = TOLERANCES["mixed_bfloat16"]
        assert_same("torch", "programs:cpu_autocast", case, tolerance=tolerance)


def test_a_fused_optimizer_trains():
    case = Case("LSTM()", returns="last")
    outcome = assert_same("torch", "programs:fused_adam", case, tolerance=1e-3)
    losses = outcome.values["losses"]
    assert losses[-1] < losses[0] / 10


@pytest.mark.parametrize(
    "backend, program, size",
    [
        ("jax", "second_order", "real"),
        ("torch", "threads", "medium"),
        pytest.param("jax", "transforms", "real", marks=EXHAUSTIVE),
        pytest.param("jax", "threads", "medium", marks=EXHAUSTIVE),
        pytest.param("tensorflow", "second_order", "real", marks=EXHAUSTIVE),
        pytest.param("tensorflow", "threads", "medium", marks=EXHAUSTIVE),
    ],
)
def test_program_on_padded_rows(backend, program, size):
    case = Case("LSTM()", "right", size, "sequences")
    # The other programs use threads or transforms, which forcing leaves alone.
    traced = case._replace(call=CALLS[backend][0])
    loops = tuned_loops(backend, traced) if program == "second_order" else []
    assert_same(backend, f"programs:{program}", case, loops=loops)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_subclass_may_assign_last_runtime(backend):
    program = "programs:subclass_with_its_own_last_runtime"
    assert assert_same(backend, program).values["last_runtime"] == 3


@pytest.mark.parametrize("backend", [*TORCH_BY_DEFAULT, "numpy"])
@pytest.mark.parametrize(
    "expression",
    [
        "LSTM(2)(x[0])",
        "LSTM(2)(x[:, :0])",
        "LSTM(2)(x[:0])",
        "GRU(2)(x[:0], mask=x[:0, :, 0] > 0)",
        "LSTM(2)(ops.cast(x, 'int32'))",
        "LSTM(2)(x, mask=x[:, :, :1] > 0)",
        "LSTM(2)(x, mask=x[:1, :, 0] > 0)",
        "LSTM(2)(x, mask=x[:, :3, 0] > 0)",
        "GRU(2)(x, mask=ops.relu(x[:, :, 0]))",
        "LSTM(3)(x, initial_state=[x[:1, 0], x[:1, 1]])",
        "LSTM(3)(x, initial_state=[x[:2, 0], x[:2, 1]])",
        "LSTM(3)(x, initial_state=[x[:, 0]])",
        "GRU(2)(x, initial_state=x[:, 0])",
        "[gru := GRU(2), gru(x), gru(x[:, :, :2])][-1]",
        "[gru := GRU(2, stateful=True), gru(x), gru(x[:2])][-1]",
        "LSTM(2, use_cudnn='yes')",
        "LSTM(2, name='a').get_config()",
        "Bidirectional(GRU(2, name='a'), name='b').get_config()",
    ],
)
def test_odd_input_gives_the_same_result_or_kind_of_error(backend, expression):
    expected = run("stock", backend, "programs:evaluate", expression)
    actual = run("build", backend, "programs:evaluate", expression)
    if expected.error_types:
        assert expected.error_types[0] in actual.error_types, expected.error
    else:
        assert_none(differences(actual, expected, TOLERANCES["float32"]))


def test_the_comparison_sees_each_kind_of_difference():
    def outcome():
        return on_stock("torch", "calls:call_layer", Case("GRU()", size="tiny"))

    expected, actual = outcome(), outcome()
    assert not differences(actual, expected, 0)
    actual.values["training, gradient 1"] *= 1.001
    actual.values["inference, output 0"][0, 0, 0] = np.nan
    actual.values["training, output 0, dtype"] = "float16"
    actual.layouts["training, gradient 2"].reverse()
    actual.allowed.remove("detach_ on output 1")
    actual.warnings.add("Slow.")
    assert len(differences(actual, expected, 1e-4)) == 6
