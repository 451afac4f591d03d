"""Puts a layer's arguments to the rules, which live in the patched Keras.

Those are imported inside the functions, where they need no framework.
"""

import dataclasses
from collections.abc import Iterator
from collections.abc import Mapping
from typing import TYPE_CHECKING
from typing import Any

from keras_cudnn.source.kinds import UNKNOWN
from keras_cudnn.source.layers import Layer
from keras_cudnn.source.layers import Site

if TYPE_CHECKING:
    from keras.src.backend.common.cudnn import Blocker


@dataclasses.dataclass
class Verdict:
    type_name: str
    blockers: list["Blocker"]
    # What is unknown until the program runs.
    doubts: list[str]
    use_cudnn: Any
    is_other: bool
    # The codes of the blockers that go away with another one's fix.
    implied: tuple[str, ...]


class _Watched(Mapping[str, Any]):
    """Notes which arguments a rule reads. Those that are unknown read as 0."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.arguments = arguments
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        value = self.arguments[name]
        self.read.add(name)
        return 0 if value is UNKNOWN else value

    def __iter__(self) -> Iterator[str]:
        return iter(self.arguments)

    def __len__(self) -> int:
        return len(self.arguments)


def of_site(site: Site, backend: str | None) -> Verdict:
    """Keeps what holds for every class that the call may make."""
    first, *others = [_of_layer(layer, backend) for layer in site.layers]
    every = [first, *others]
    codes = [{blocker.code for blocker in each.blockers} for each in every]
    shared = set() if site.may_be_other_class else set.intersection(*codes)
    doubts = [doubt for each in every for doubt in each.doubts]
    if set.union(*codes) != shared:
        doubts.append("which class it is")
    return dataclasses.replace(
        first,
        type_name=" or ".join(dict.fromkeys(v.type_name for v in every)),
        blockers=[each for each in first.blockers if each.code in shared],
        doubts=list(dict.fromkeys(doubts)),
        is_other=all(each.is_other for each in every),
    )


def _of_layer(layer: Layer, backend: str | None) -> Verdict:
    from keras.src.backend.common import cudnn

    blockers, doubts = _argument_blockers(layer)
    use_cudnn = layer.arguments["use_cudnn"]
    if use_cudnn is UNKNOWN:
        # The blockers may be deliberate.
        blockers, use_cudnn = [], None
        doubts.append("use_cudnn")
    elif use_cudnn == 0:
        use_cudnn = False
    if not layer.has_kernel:
        of = " of a custom cell" if layer.type_name == "RNN" else ""
        message = f"cuDNN cannot run this {layer.type_name}{of}."
        fix = "The nearest that it runs is LSTM."
        blockers.insert(0, cudnn.Blocker("config", "layer_type", message, fix))
    if backend and (cell_type := layer.arguments["cell_type"]):
        dtype = layer.arguments.get("dtype") or "float32"
        known = "float32" if dtype is UNKNOWN else str(dtype)
        blockers += (lacks := _backend_lacks(backend, cell_type, known))
        if dtype is UNKNOWN:
            if _backend_lacks(backend, cell_type, "float16") != lacks:
                doubts.append("dtype")
    doubts += layer.doubts
    return Verdict(
        layer.type_name,
        blockers,
        doubts,
        use_cudnn,
        layer.is_other,
        layer.implied,
    )


def _argument_blockers(layer: Layer) -> tuple[list["Blocker"], list[str]]:
    """Also returns the unknown arguments on which a rule's answer depends."""
    from keras.src.backend.common import cudnn
    from keras.src.backend.common import cudnn_rules

    # Keras's defaults break no rule.
    required = {rule.argument: rule.required for rule in cudnn_rules.RULES}
    arguments = {**required, **layer.arguments}
    known = {**required, "cell_type": arguments["cell_type"]}
    doubts = []
    for rule in cudnn_rules.RULES:
        if arguments[rule.argument] == rule.required:
            continue
        watched = _Watched(arguments)
        is_harmless = rule.is_harmless(watched)
        needed = watched.read if is_harmless else watched.read | {rule.argument}
        unknown = [name for name in needed if arguments[name] is UNKNOWN]
        doubts += [] if rule.argument in layer.implied else sorted(unknown)
        if not (unknown or is_harmless):
            known |= {name: arguments[name] for name in needed}
    return cudnn.config_blockers(known), doubts


def _backend_lacks(backend: str, cell_type: str, dtype: str) -> list["Blocker"]:
    from keras.src.backend.common import cudnn

    # By default, JAX computes such a layer in float32.
    dtype = "float32" if dtype == "float64" else dtype
    return cudnn.kernel_blockers(backend, cell_type, dtype)
