"""cuDNN's RNN kernel in NumPy, with its weight layout and its limits."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

Array = Any
GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


@dataclasses.dataclass
class KernelLog:
    """What reached the kernel, real or simulated."""

    forward: int = 0
    backward: int = 0
    batch_sizes: list[int] = dataclasses.field(default_factory=list)
    feature_counts: list[int] = dataclasses.field(default_factory=list)
    # Calls whose weights torch would have had to copy into one buffer.
    repacked: int = 0

    def record(self, batch_size: int) -> None:
        self.forward += 1
        self.batch_sizes.append(batch_size)


class SimulatedCudnn:
    """Takes `x` as `(B, T, I)`, states as `(D, B, H)`, and flat weights."""

    def __init__(self, rocm: bool = False) -> None:
        self.log = KernelLog()
        # MIOpen's LSTM has the output gate before the candidate, and its GRU
        # the update gate before the reset gate.
        self.lstm_order = [0, 1, 3, 2] if rocm else [0, 1, 2, 3]
        self.gru_order = [1, 0, 2] if rocm else [0, 1, 2]

    def forward(
        self, mode: str, *arrays: Array, training: bool = True
    ) -> list[Array]:
        """`x, h, c, w, lengths` -> `y, h, c, reserve`.

        The reserve holds the states before each step. Inference gives none.
        """
        x, h, c, w, lengths = _checked(*arrays)
        self.log.record(len(x))
        self.log.feature_counts.append(x.shape[2])
        y = np.zeros((*x.shape[:2], len(h), h.shape[-1]))
        saved = np.zeros((x.shape[1], 2, *h.shape))
        for d, weights in enumerate(_views(mode, w, x, h)):
            for t, rows in _steps(lengths, reverse=d == 1):
                saved[t, :, d] = h[d], c[d]
                h[d, rows], c[d, rows], _ = self._step(
                    mode, weights, x[rows, t], h[d, rows], c[d, rows]
                )
                y[rows, t, d] = h[d, rows]
        reserve = saved.ravel() if training else np.zeros(0)
        return [y.reshape(*x.shape[:2], -1), h, c, reserve]

    def backward(self, mode: str, *arrays: Array) -> list[Array]:
        """`x, h, c, w, lengths, reserve, dy, dh, dc` -> `dx, dh, dc, dw`.

        Like cuDNN, this overwrites `reserve`, so a second use gives NaN.
        """
        x, h, c, w, lengths = _checked(*arrays[:5])
        reserve = arrays[5]
        dy, dh, dc = (np.array(a, "float64") for a in arrays[6:])
        if reserve.size != reserve_size(x.shape[1], h.shape):
            raise ValueError("The reserve is not from a pass in training mode.")
        saved = np.array(reserve, "float64").reshape(-1, 2, *h.shape)
        reserve[...] = np.nan
        self.log.backward += 1
        dx, dw = np.zeros_like(x), np.zeros_like(w)
        dy = dy.reshape(*x.shape[:2], len(h), -1)
        pairs = zip(_views(mode, w, x, h), _views(mode, dw, x, h))
        for d, (weights, (dwx, dwh, dbx, dbh)) in enumerate(pairs):
            for t, rows in _steps(lengths, reverse=d == 0):
                h_in, c_in = saved[t, :, d][:, rows]
                pullback = self._step(mode, weights, x[rows, t], h_in, c_in)[2]
                dzx, dzh, dh_in, dc[d, rows] = pullback(
                    dh[d, rows] + dy[rows, t, d], dc[d, rows]
                )
                dx[rows, t] += dzx @ weights[0]
                dh[d, rows] = dh_in + dzh @ weights[1]
                dwx += dzx.T @ x[rows, t]
                dwh += dzh.T @ h_in
                dbx += dzx.sum(0)
                dbh += dzh.sum(0)
        return [dx, dh, dc, dw]

    def _step(
        self, mode: str, weights: list[Array], x: Array, h: Array, c: Array
    ) -> tuple[Array, Array, Any]:
        wx, wh, bx, bh = weights
        zx, zh = x @ wx.T + bx, h @ wh.T + bh
        if mode == "gru":
            return _gru_step(zx, zh, h, c, self.gru_order)
        if mode == "lstm":
            return _lstm_step(zx + zh, c, self.lstm_order)
        return _simple_step(zx + zh, c, mode)


def reserve_size(steps: int, state_shape: tuple[int, ...]) -> int:
    return 2 * steps * int(np.prod(state_shape))


def _sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


def _lstm_step(z: Array, c: Array, order: list[int]) -> tuple[Any, Any, Any]:
    zi, zf, zg, zo = (np.split(z, 4, axis=1)[k] for k in order)
    i, f, g, o = _sigmoid(zi), _sigmoid(zf), np.tanh(zg), _sigmoid(zo)
    new_c = f * c + i * g
    squashed = np.tanh(new_c)

    def pullback(dh: Array, dc: Array) -> tuple[Array, ...]:
        dc = dc + dh * o * (1 - squashed**2)
        parts = [
            dc * g * i * (1 - i),
            dc * c * f * (1 - f),
            dc * i * (1 - g**2),
            dh * squashed * o * (1 - o),
        ]
        dz = np.hstack([parts[k] for k in order])
        return dz, dz, 0, dc * f

    return o * squashed, new_c, pullback


def _gru_step(
    zx: Array, zh: Array, h: Array, c: Array, order: list[int]
) -> tuple[Any, Any, Any]:
    xr, xz, xn = (np.hsplit(zx, 3)[k] for k in order)
    hr, hz, hn = (np.hsplit(zh, 3)[k] for k in order)
    r, z = _sigmoid(xr + hr), _sigmoid(xz + hz)
    n = np.tanh(xn + r * hn)

    def pullback(dh: Array, dc: Array) -> tuple[Array, ...]:
        dn = dh * (1 - z) * (1 - n**2)
        gates = [dn * hn * r * (1 - r), dh * (h - n) * z * (1 - z)]
        gates = [gates[k] for k in order[:2]]
        return np.hstack([*gates, dn]), np.hstack([*gates, dn * r]), dh * z, dc

    return (1 - z) * n + z * h, c, pullback


def _simple_step(z: Array, c: Array, mode: str) -> tuple[Any, Any, Any]:
    h = np.tanh(z) if mode == "rnn_tanh" else np.maximum(z, 0)
    slope = 1 - h**2 if mode == "rnn_tanh" else h > 0
    return h, c, lambda dh, dc: (dh * slope, dh * slope, 0, dc)


def _checked(*arrays: Array) -> list[Array]:
    x, h, c, w = (np.array(a, "float64") for a in arrays[:4])
    lengths = np.asarray(arrays[4])
    if not x.size or lengths.min() < 1 or lengths.max() > x.shape[1]:
        raise ValueError(f"CUDNN_STATUS_BAD_PARAM: {x.shape=}, {lengths=}")
    if h.ndim != 3 or h.shape[1] != len(x) or c.shape != h.shape:
        raise ValueError(f"CUDNN_STATUS_BAD_PARAM: {x.shape=}, {h.shape=}")
    return [x, h, c, w, lengths]


def _views(mode: str, flat: Array, x: Array, h: Array) -> list[list[Array]]:
    """Each direction's two matrices and two biases. Matrices come first."""
    directions, _, units = h.shape
    rows = GATES[mode] * units
    shapes: list[Any] = [(rows, x.shape[-1]), (rows, units)] * directions
    shapes += [(rows,), (rows,)] * directions
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    if flat.shape != (ends[-1],):
        raise ValueError(f"CUDNN_STATUS_BAD_PARAM: {flat.shape=}")
    parts = [p.reshape(s) for p, s in zip(np.split(flat, ends), shapes)]
    return [
        parts[2 * d : 2 * d + 2] + parts[2 * (directions + d) :][:2]
        for d in range(directions)
    ]


def _steps(lengths: Array, reverse: bool) -> Iterator[tuple[int, Array]]:
    times = range(lengths.max())
    for t in reversed(times) if reverse else times:
        yield t, lengths > t
