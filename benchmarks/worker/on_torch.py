"""Eager calls on torch, of Keras's layers and of torch.nn's."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.utils import rnn

import keras
from benchmarks.cases import Case
from benchmarks.cases import make_data

VERSION = str(torch.__version__)
# Stock Keras asserts that a mask suits cuDNN.
ERRORS = (AssertionError,)
_DEVICE = keras.ops.zeros(1).device


def gpu_name() -> str | None:
    if _DEVICE.type == "cuda":
        return torch.cuda.get_device_name(_DEVICE)
    return None if _DEVICE.type == "cpu" else _DEVICE.type


def wait(results: Any) -> None:
    if _DEVICE.type != "cpu":
        torch.accelerator.synchronize()


def layer_step(layer: Any, case: Case) -> Callable[..., list]:
    weights = [weight.value for weight in layer.trainable_weights]
    return lambda inputs, upstream, mask: _step(
        lambda: layer(inputs, mask=mask, training=case.training),
        case.training,
        inputs,
        weights,
        upstream,
    )


def bare_call(case: Case, packed: bool) -> Callable[[], list]:
    torch.manual_seed(0)
    kind = next(name for name in ("LSTM", "GRU", "RNN") if name in case.cell)
    module = getattr(torch.nn, kind)(
        case.shape.features,
        case.shape.units,
        num_layers=2 if "stacked" in case.cell else 1,
        bidirectional=case.is_bidirectional,
        batch_first=True,
        device=_DEVICE,
    ).train(case.training)
    data = make_data(case)
    inputs = torch.tensor(data.inputs, device=_DEVICE)
    upstream = torch.tensor(data.upstream, device=_DEVICE)
    # Packing refuses an empty row, and wants the lengths on the host.
    lengths = None
    if packed and data.mask is not None:
        lengths = torch.tensor(data.mask.sum(axis=1).clip(min=1))

    def forward() -> Any:
        if lengths is None:
            return module(inputs)[0]
        rows = rnn.pack_padded_sequence(
            inputs, lengths, batch_first=True, enforce_sorted=False
        )
        return rnn.pad_packed_sequence(
            module(rows)[0], batch_first=True, total_length=case.shape.steps
        )[0]

    weights = list(module.parameters())
    return lambda: _step(forward, case.training, inputs, weights, upstream)


def _step(
    forward: Callable[[], Any],
    training: bool,
    inputs: Any,
    weights: list,
    upstream: Any,
) -> list:
    if not training:
        with torch.no_grad():
            return [forward()]
    sources = [inputs.requires_grad_(), *weights]
    outputs = forward()
    return [outputs, *torch.autograd.grad(outputs, sources, upstream)]
