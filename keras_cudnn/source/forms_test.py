"""The ways in which people write a recurrent layer, and each one's verdict."""

import json

import pytest

from keras_cudnn.__main__ import main

IMPORTS = """\
from functools import partial
import keras
import tensorflow as tf
from keras import activations, layers
from keras.layers import Activation, Bidirectional, GRU, GRUCell, LSTM, LSTMCell
from keras.layers import RNN, SimpleRNN, StackedRNNCells
"""
UNKNOWN = "not_examined"


@pytest.fixture
def run(tmp_path, capsys):
    def run(code, *options):
        (path := tmp_path / "a.py").write_text(code, "utf-8")
        status = main([str(path), "--json", *options])
        (result,) = json.loads(capsys.readouterr().out)
        assert result["status"] == status
        return result

    return run


@pytest.fixture
def verdict(run):
    def verdict(code):
        """Returns the codes, "fine", or "silent" if no layer was seen."""
        result = run(code)
        codes = [b["code"] for e in result["layers"] for b in e["blockers"]]
        assert result["status"] == bool(codes)
        codes += [each["reason"]["code"] for each in result["not_examined"]]
        return " ".join(codes) or ("fine" if result["layers"] else "silent")

    return verdict


def cases(text):
    """Each case is some lines of code, the last of which ends in a verdict."""
    *parts, _ = text.split("\n")
    found, code = [], []
    for line in parts[1:]:
        line, arrow, expected = line.partition("  => ")
        code.append(line)
        if arrow:
            found.append(("\n".join(code), expected))
            code = []
    assert not code
    return pytest.mark.parametrize("code, expected", found)


@cases("""
LSTM(8)  => fine
LSTM(8, dropout=0.5, use_bias=False, go_backwards=True, stateful=True)  => fine
Bidirectional(LSTM(8, unroll=True))  => unroll
Bidirectional(GRU(8), backward_layer=GRU(8, reset_after=False))  => reset_after
model.add(layers.LSTM(8, recurrent_dropout=0.2))  => recurrent_dropout
GRU(8, "relu")  => activation
GRU(8, "tanh", "hard_sigmoid")(x)  => recurrent_activation
GRU(*[8, "relu"])  => activation
LSTM(8, activation=None)  => activation
LSTM(8, recurrent_dropout=0., unroll=0)  => fine
LSTM(8, recurrent_dropout=-1)  => fine
LSTM(8, implementation=1)  => fine
LSTM(8, implementation=1, dropout=0.1)  => implementation
Bidirectional(LSTM(8, implementation=1, dropout=0.1))  => fine
LSTM(8, dropout=0.1, recurrent_dropout=0.1)  => recurrent_dropout implementation
LSTM(8, tf.nn.tanh, recurrent_activation=activations.sigmoid)  => fine
LSTM(8, tf.tanh, tf.compat.v1.math.sigmoid)  => fine
LSTM(8, keras.ops.tanh, tf.keras.backend.sigmoid)  => fine
import jax.numpy as jnp, torch; LSTM(8, jnp.tanh, torch.sigmoid)  => fine
LSTM(8, activation=Activation("tanh"))  => fine
LSTM(8, activation=activations.get("tanh"))  => fine
LSTM(8, "tanh" if x else tf.tanh)  => fine
GRU(8, reset_after="yes")  => fine
LSTM(8, activation=tf.nn.relu)  => activation
LSTM(8, activation=activations.sigmoid)  => activation
LSTM(8, activation=Activation("relu"))  => activation
LSTM(8, activation=layers.LeakyReLU(0.1))  => activation
LSTM(8, activation=lambda x: x)  => activation
def tanh(x): return x
LSTM(8, tanh)  => activation
LSTM(8, dropout_U=0.3)  => recurrent_dropout
LSTM(output_dim=8, dropout_W=0.3)  => fine
LSTM(8, inner_activation="hard_sigmoid")  => recurrent_activation
LSTM(8, "glorot_uniform")  => not_examined
LSTM(256, 128)  => not_examined
LSTM(256, 128, activation="sigmoid")  => activation not_examined
layers.CuDNNLSTM(8, "glorot_uniform", **options)  => fine
RNN(LSTMCell(8, activation="relu"))  => activation
RNN(LSTMCell(8))  => fine
RNN(GRUCell(8), unroll=True)  => unroll
RNN([LSTMCell(8), GRUCell(8, reset_after=False)])  => reset_after
RNN(StackedRNNCells([LSTMCell(n) for n in sizes]), unroll=True)  => unroll
cell = LSTMCell(8); RNN(cell, False, False, False, False, True)  => unroll
RNN(cell, unroll=True)  => not_examined
class Mine(layers.Layer): pass
RNN(Mine(), unroll=True)  => silent
SimpleRNN(8, "elu"); layers.ConvLSTM2D(8, 3, unroll=True)  => silent
class Mine(LSTM): pass
Mine(8, "relu")  => not_examined
LSTM.from_config(config)  => not_examined
""")
def test_arguments(verdict, code, expected):
    assert verdict(IMPORTS + code) == expected


@cases("""
import keras as K; K.layers.GRU(8, "relu")  => activation
import keras.layers; keras.layers.GRU(8, "relu")  => activation
import keras.layers as L; L.GRU(8, "relu")  => activation
import tensorflow; tensorflow.keras.layers.GRU(8, "relu")  => activation
import tensorflow.compat.v1 as v1; v1.keras.layers.GRU(8, "relu")  => activation
from tensorflow.python.keras.layers import GRU; GRU(8, "relu")  => activation
from tensorflow.contrib import keras; keras.layers.GRU(8, "relu")  => activation
from keras.api._v2.keras import layers; layers.GRU(8, "relu")  => activation
from keras.src.layers.rnn.gru import GRU; GRU(8, "relu")  => activation
import tf_keras; tf_keras.layers.GRU(8, "relu")  => activation
from keras_core.layers import GRU as G; G(8, "relu")  => activation
from keras.layers.recurrent import GRU; GRU(8, "relu")  => activation
from keras.layers.recurrent import GRU; GRU(8)  => fine
from keras.layers import recurrent
R = recurrent.GRU; R(8, "relu")  => activation
from keras.layers import *; from utils import *; GRU(8, "relu")  => activation
from tensorflow.keras import *; layers.GRU(8, "relu")  => activation
from keras.layers import *; from keras.activations import *
GRU(8, tanh)  => fine
from tensorflow import keras; L = keras.layers; L.GRU(8, "relu")  => activation
from .imports import *; tf.keras.layers.GRU(8, "relu")  => activation
tf = import_lazily(); tf.keras.layers.GRU(8, "relu")  => activation
import importlib
importlib.import_module("keras.layers").GRU(8, "relu")  => activation
import keras; getattr(keras.layers, "GRU")(8, "relu")  => activation
try:
    from tensorflow.keras.layers import GRU
except ImportError:
    from keras.layers import GRU
GRU(8, "relu")  => activation
try:
    import keras
except ImportError:
    keras = None
def f(): keras.layers.GRU(8, "relu")  => activation
try: from keras.layers import GRU
except ImportError:
    class GRU: pass
def f(): GRU(8, "relu")  => activation
try: from tensorflow.keras import layers
except Exception: keras = layers = MagicMock()
layers.GRU(8, "relu")  => activation
try: from keras.layers import CuDNNGRU as GRU
except ImportError: GRU = keras.layers.GRU
GRU(8, unroll=True)  => not_examined
from tensorflow._api.v1.keras.layers import GRU; GRU(8, "relu")  => activation
def f():
    from keras.layers import GRU
    return GRU(8, "relu")  => activation
def load():
    global K
    import keras as K
def f(): K.layers.GRU(8, "relu")  => activation
from .backend import keras; keras.layers.GRU(8, "relu")  => not_examined
keras = load("keras"); keras.layers.GRU(8, "relu")  => not_examined
import torch; torch.nn.LSTM(8, 8, dropout=0.2)  => silent
from keras.layers import *; from torch.nn import *; GRU(8, "relu")  => silent
from haste_tf import GRU; GRU(8, "relu")  => silent
from .layers import GRU; GRU(8, "relu")  => silent
from zoo.pipeline.api.keras.layers import GRU; GRU(8, "relu")  => silent
from keras_nlp.layers import GRU; GRU(8, "relu")  => silent
import tensorflow as tf; tf.nn.rnn_cell.GRUCell(8, tf.nn.relu)  => silent
from keras.layers.rnn.legacy_cells import GRUCell; GRUCell(8, "relu")  => silent
import keras; GRU(8, "relu")  => silent
from keras.layers import *
class LSTM: pass
LSTM(8, "relu")  => silent
from keras.layers import *
def GRU(units, activation): pass
def f(): GRU(8, "relu")  => silent
from keras.layers import GRU
def f(GRU): GRU(8, "relu")  => silent
def f(): from keras.layers import GRU
def g(): GRU(8, "relu")  => silent
from keras.layers import GRU
"GRU(8, 'relu')"  # GRU(8, "relu")  => silent
from keras.layers import GRU
GRU = GRU(8)
GRU(x, "relu")  => fine
""")
def test_imports(verdict, code, expected):
    assert verdict(code) == expected


@cases("""
p = 0.3; LSTM(8, recurrent_dropout=p)  => recurrent_dropout
p: float = 0; q = p; LSTM(8, recurrent_dropout=q)  => fine
n, p = 8, 0.3; LSTM(n, recurrent_dropout=p / 2)  => recurrent_dropout
keep = 1; LSTM(8, recurrent_dropout=1 - keep)  => fine
def f(): LSTM(8, recurrent_dropout=P)
P = 0.3  => recurrent_dropout
u = True; u = False; LSTM(8, unroll=u)  => fine
u = False; LSTM(8, unroll=u); u = True  => fine
u = True; u = not u; LSTM(8, unroll=u)  => fine
fast = True; LSTM(8, "tanh" if fast else "relu")  => fine
u = True
def f(): u = False; LSTM(8, unroll=u)  => fine
u = False
class A:
    u = True
    def f(self): LSTM(8, unroll=u)  => fine
def f(u):
    u = True
    return lambda: LSTM(8, unroll=u)  => unroll
options = {"unroll": True}; LSTM(8, **options)  => unroll
options = dict(units=8, unroll=True); print(options); LSTM(**options)  => unroll
a = {"unroll": True}; LSTM(8, **{**a, "unroll": False})  => fine
a = {"unroll": True}; LSTM(8, **dict(a, unroll=False))  => fine
cfg = {"act": "relu"}; LSTM(8, cfg["act"])  => activation
partial(GRU, unroll=True)  => unroll
Fast = partial(GRU, unroll=True); Fast(8)  => unroll
Fast = partial(GRU, unroll=True); Fast(8, unroll=False)  => fine
partial(partial(GRU, 8), "relu")()  => activation
Layer = LSTM if x else GRU; Layer(8, unroll=True)  => unroll
{"a": LSTM, "b": GRU}[name](8, unroll=True)  => unroll
for Layer in LSTM, GRU: Layer(8, unroll=True)  => unroll
class A(keras.Model):
    def __init__(self): self.u = True
    def build(self): LSTM(8, unroll=self.u)  => unroll
class B:
    def __init__(self): self.u = True
class A:
    def __init__(self): self.u = False; LSTM(8, unroll=self.u)  => fine
LSTM(units, dropout=rate, name=name)  => fine
LSTM(8, dropout=rate, recurrent_dropout=0.2)  => recurrent_dropout
LSTM(8, unroll=True, **options)  => unroll not_examined
LSTM(8, act, unroll=True)  => unroll not_examined
""")
def test_names_with_one_value(verdict, code, expected):
    assert verdict(IMPORTS + code) == expected


@cases("""
def f(u): LSTM(8, unroll=u)  => ?
def f(u=True): LSTM(8, unroll=u)  => ?
u = True; f = lambda *, u: LSTM(8, unroll=u)  => ?
LSTM(8, activation=cfg["act"])  => ?
LSTM(8, recurrent_dropout=hp.Float("p", 0.1, 0.5))  => ?
LSTM(8, activation=tf.app.flags.FLAGS.activation)  => ?
from mine import relu; LSTM(8, relu)  => ?
LSTM(8, "relu" if x else "tanh")  => ?
LSTM(8, implementation=1, dropout=rate)  => ?
LSTM(8, "relu", use_cudnn=flag)  => ?
LSTM(8, use_cudnn=...)  => ?
LSTM(*arguments)  => ?
LSTM(*arguments, "relu")  => ?
LSTM(8, **options)  => ?
LSTM(8, **{"unroll": True, **options})  => ?
partial(GRU, unroll=True)(8, **options)  => ?
def f(Layer=GRU): Layer(8, unroll=True)  => ?
(LSTM if x else Mine)(8, unroll=True)  => ?
(SimpleRNN if x else LSTM)(8, "relu")  => ?
u = True
if x: u = False
LSTM(8, unroll=u)  => ?
u = True
try: u = load()
except OSError: pass
LSTM(8, unroll=u)  => ?
u = True
while x: LSTM(8, unroll=u); u = False  => ?
u = True
for u in False, True: LSTM(8, unroll=u)  => ?
u = True; [LSTM(8, unroll=u) for n, u in pairs]  => ?
u = True; x and (u := False); LSTM(8, unroll=u)  => ?
u = True
with f() as u: LSTM(8, unroll=u)  => ?
u = True
match x:
    case [u]: LSTM(8, unroll=u)  => ?
p = 0.3; p -= 0.3; LSTM(8, recurrent_dropout=p)  => ?
u = True
def f(): LSTM(8, unroll=u)
u = False  => ?
u = True
def f(): global u; u = False
f(); LSTM(8, unroll=u)  => ?
def f():
    u = True
    def g(): nonlocal u; u = False
    g(); LSTM(8, unroll=u)  => ?
u = True; from settings import *; LSTM(8, unroll=u)  => ?
u = True; globals().update(settings); LSTM(8, unroll=u)  => ?
o = {"unroll": True}; o["unroll"] = False; LSTM(8, **o)  => ?
o = {"unroll": True}; o.update(more); LSTM(8, **o)  => ?
o = {"unroll": True}; tune(o); LSTM(8, unroll=o["unroll"])  => ?
o = {"unroll": True}; p = o; p.clear(); LSTM(8, **o)  => ?
o = p = {"unroll": True}; p.clear(); LSTM(8, **o)  => ?
o = {"a": {"unroll": True}}; o["a"].clear(); LSTM(8, **o["a"])  => ?
class A:
    def __init__(self, u=True): self.u = u; LSTM(8, unroll=self.u)  => ?
class A:
    def __init__(self): self.u = True
    def build(self): LSTM(8, unroll=self.u)
A().u = False  => ?
class A:
    def __init__(self, **more): self.u = True; self.__dict__.update(more)
    def build(self): LSTM(8, unroll=self.u)  => ?
class A(Configurable):
    def __init__(self): self.u = True; self.load(); LSTM(8, unroll=self.u)  => ?
class A:
    def __init__(self): self.u = True
    def build(self): LSTM(8, unroll=self.u)
class B(A):
    def __init__(self): self.u = False  => ?
class Settings: u = True
LSTM(8, unroll=Settings.u)  => ?
a = b; b = a; LSTM(8, unroll=a)  => ?
""")
def test_unknown_until_it_runs(verdict, run, code, expected):
    assert verdict(IMPORTS + code) == UNKNOWN
    assert run(IMPORTS + code, "--strict", "--backend=torch")["status"] == 1


@cases("""
LSTM(8, "relu")  # keras-cudnn: ignore  => silent
LSTM(
    8, "relu",  # noqa  #keras-cudnn:ignore, since relu works better
)  => silent
model.add(
    Bidirectional(LSTM(8, "relu"))
)  # keras-cudnn: ignore  => silent
RNN([  # keras-cudnn: ignore
    LSTMCell(8, "relu"),
])  => silent
Fast = partial(GRU, unroll=True)  # keras-cudnn: ignore
Fast(8)  => silent
Sequential([LSTM(8, "relu"),  # keras-cudnn: ignore
    LSTM(8, unroll=True)])  => unroll
LSTM(8, "relu", name="# keras-cudnn: ignore")  => activation
""")
def test_the_comment(verdict, code, expected):
    assert verdict(IMPORTS + code) == expected


@cases("""
LSTM(8)  => 0 0 0
LSTM(8, "relu", use_cudnn=False)  => 0 1 1
LSTM(8, "relu", use_cudnn=True)  => 1 1 1
b = GRU(8, "relu")
Bidirectional(GRU(8, use_cudnn=False), backward_layer=b)  => 0 1 1
LSTM(8, act)  # keras-cudnn: ignore  => 0 0 0
GRU(8)  => 0 0 1
RNN(GRUCell(8))  => 0 0 1
SimpleRNN(8, "relu")  => 0 0 1
SimpleRNN(8, "elu")  => 0 1 1
SimpleRNN(8, act)  => 0 1 1
RNN(layers.SimpleRNNCell(8), unroll=True)  => 0 1 1
layers.ConvLSTM2D(8, 3)  => 0 1 1
class Mine(layers.Layer): pass
RNN(Mine())  => 0 1 1
LSTM(8, dtype="mixed_float16")  => 0 0 1
LSTM(8, dtype=tf.float32)  => 0 0 0
LSTM(8, dtype=policy)  => 0 0 1
keras.mixed_precision.set_global_policy("mixed_float16"); LSTM(8)  => 0 0 1
""")
def test_plain_gate_then_strict_on_torch_and_on_jax(run, code, expected):
    gates = (
        "--backend=jax",
        "--backend=torch --strict",
        "--backend=jax --strict",
    )
    statuses = [run(IMPORTS + code, *gate.split())["status"] for gate in gates]
    assert " ".join(map(str, statuses)) == expected
