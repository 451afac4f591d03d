"""Imports the frameworks, but not Keras, for a process that will be forked.

One process serves every backend, because Keras imports JAX on all of them, and
TensorFlow as soon as it trains or saves a model.
"""

import gc
import importlib.util
import sys

MODULES = [
    "torch._dynamo",
    "tensorflow",
    "jax",
    "jax.experimental.pallas.ops.tpu.splash_attention",
    "absl.testing.parameterized",
    "h5py",
    "optree",
    "pytest",
    "requests",
    "rich.console",
    "rich.table",
    "scipy.signal",
]

gc.disable()
# TensorFlow imports Keras if it can, but each fork must bring its own.
sys.modules["keras"] = None
for _module in MODULES:
    if importlib.util.find_spec(_module.partition(".")[0]):
        importlib.import_module(_module)
del sys.modules["keras"]
# Otherwise the garbage collector of each fork would scan these modules.
gc.freeze()
gc.enable()
