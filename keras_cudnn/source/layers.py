"""Finds each call that makes a recurrent layer or cell, and its arguments."""

import ast
import dataclasses
from typing import Any
from typing import NamedTuple

from keras_cudnn.source import keras_names
from keras_cudnn.source import kinds
from keras_cudnn.source.kinds import UNKNOWN
from keras_cudnn.source.kinds import Instance
from keras_cudnn.source.reading import Place
from keras_cudnn.source.reading import Program
from keras_cudnn.source.scopes import Scopes
from keras_cudnn.source.values import Values

_POLICY_SETTERS = ("set_dtype_policy", "set_floatx", "set_global_policy")
# Keras 1 took an initializer second, where later versions take an activation.
_INITIALIZERS = ("identity", "normal", "one", "orthogonal", "uniform", "zero")
_ORDER = "positional arguments whose meaning depends on the Keras version"


@dataclasses.dataclass
class Layer:
    type_name: str
    # The arguments that the call gives, as the layer would hold them. Each is
    # a plain value, or `UNKNOWN`.
    arguments: dict[str, Any]
    # What else is unknown until the program runs.
    doubts: list[str]
    # Whether only `--strict` fails it, as for a `SimpleRNN`.
    is_other: bool = False
    has_kernel: bool = True
    # The arguments that the constructor sets, because of another one.
    implied: tuple[str, ...] = ()


class Site(NamedTuple):
    """A call, with a layer for each class that it may be a call of."""

    place: Place
    layers: list[Layer]
    may_be_other_class: bool
    is_ignored: bool


class _Given(NamedTuple):
    nodes: dict[str, ast.expr]
    doubts: list[str]


def find(program: Program) -> list[Site]:
    return _Finder(program).sites()


class _Finder:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.scopes = Scopes(program.body)
        self.values = Values(self.scopes)
        self.has_own_policy = any(
            getattr(call.func, "attr", getattr(call.func, "id", None))
            in _POLICY_SETTERS
            for call in self.scopes.calls
        )
        self.ignored: set[ast.Call] = set()
        # What `Bidirectional` remakes from a config.
        self.copied: set[ast.Call] = set()
        # The `use_cudnn` that a `backward_layer` gets from its forward layer.
        self.inherited: dict[ast.Call, Any] = {}

    def sites(self) -> list[Site]:
        made = self._instances()
        for instances in made.values():
            for instance in instances:
                self._pass_down(instance)
        sites = []
        for call, instances in made.items():
            recurrent = [
                i for i in instances if i.name in keras_names.RECURRENT
            ]
            if recurrent:
                sites.append(
                    Site(
                        self.program.place_of(call),
                        [self._layer(instance) for instance in recurrent],
                        len(recurrent) < len(self.values.of(call)),
                        any(map(self._is_ignored, recurrent)),
                    )
                )
        return sites

    def _instances(self) -> dict[ast.Call, list[Instance]]:
        """A partial counts as a layer, unless the file goes on to use it."""
        made: dict[ast.Call, list[Instance]] = {}
        used: set[ast.Call] = set()
        for call in self.scopes.calls:
            for value in self.values.of(call):
                if isinstance(value, kinds.Partial):
                    value = Instance(value.name, value.calls)
                if isinstance(value, Instance) and value.calls[-1:] == (call,):
                    made.setdefault(call, []).append(value)
                    used.update(value.calls[:-1])
        return {call: each for call, each in made.items() if call not in used}

    def _pass_down(self, outer: Instance) -> None:
        """Notes what a wrapper means for the layers or cells inside it."""
        if outer.name == "RNN" and self._is_ignored(outer):
            self.ignored.update(self._calls_within(outer))
        if outer.name != "Bidirectional":
            return
        given = self._given(outer).nodes
        backward = self.values.one(given.get("backward_layer"))
        for forward in self.values.of(given.get("layer")):
            if isinstance(forward, Instance):
                self.copied.update(self._calls_within(forward))
                setting = self._given(forward).nodes.get("use_cudnn")
                if setting and isinstance(backward, Instance):
                    self.inherited[backward.calls[-1]] = self._plain(setting)

    def _calls_within(self, layer: Instance) -> list[ast.Call]:
        """Returns the calls that make the layer and its cells."""
        parts = layer, *self._cells(self._given(layer).nodes.get("cell"))
        return [each.calls[-1] for each in parts if isinstance(each, Instance)]

    def _is_ignored(self, instance: Instance) -> bool:
        """The comment may be on a line of the call, or end one around it."""
        if not (ignored := self.program.ignored_lines):
            return False
        lines: set[int | None] = set()
        for call in instance.calls:
            lines.update(range(call.lineno, (call.end_lineno or 0) + 1))
            for around in self.scopes.ancestors(call):
                if not isinstance(around, (ast.Call, ast.keyword)):
                    break
                lines.update([around.lineno, around.end_lineno])
        is_marked = not lines.isdisjoint(ignored)
        return is_marked or instance.calls[-1] in self.ignored

    def _layer(self, instance: Instance) -> Layer:
        name = instance.name
        cell_type = keras_names.RECURRENT[name].cell_type
        layer = Layer(name, {"cell_type": cell_type}, [], cell_type == "simple")
        if name.startswith("ConvLSTM"):
            layer.is_other, layer.has_kernel = True, False
        elif instance.is_subclass:
            layer.doubts.append(f"the arguments that reach {name}")
        elif not name.startswith("CuDNN"):
            nodes, layer.doubts = self._given(instance)
            layer.arguments = {
                key: self._argument(key, node) for key, node in nodes.items()
            } | layer.arguments
            if name == "RNN":
                self._add_cells(layer, nodes.get("cell"))
            if instance.calls[-1] in self.copied:
                # A config does not record this argument.
                layer.arguments.pop("implementation", None)
            _construct(layer)
        arguments = layer.arguments
        if self.has_own_policy and arguments.get("dtype") is None:
            arguments["dtype"] = UNKNOWN
        if arguments.get("use_cudnn", "auto") == "auto":
            inherited = self.inherited.get(instance.calls[-1], "auto")
            arguments["use_cudnn"] = inherited
        return layer

    def _add_cells(self, layer: Layer, node: ast.expr | None) -> None:
        """Each of Keras's cells is judged where it is made, so not here."""
        cells = self._cells(node)
        names = [
            cell.name
            for cell in cells
            if isinstance(cell, Instance) and cell.name.endswith("Cell")
        ]
        layer.has_kernel = kinds.OWN_OBJECT not in cells
        if layer.has_kernel and len(names) < len(cells):
            layer.doubts.append("cell")
            # With a custom cell, the other arguments would not matter.
            layer.arguments = {"cell_type": None}
        else:
            has_gates = bool(set(names) - {"SimpleRNNCell"})
            layer.is_other = not (has_gates and layer.has_kernel)

    def _cells(self, node: ast.expr | None) -> list[kinds.Value]:
        cells = list(self.values.of(node))
        match cells:
            case [Instance("StackedRNNCells") as stack]:
                inner = self._given(stack).nodes.get("cells")
                cells = list(self.values.of(inner))
        match cells:
            case [kinds.Items(items)] if items:
                return [cell for item in items for cell in self.values.of(item)]
        return cells

    def _given(self, instance: Instance) -> _Given:
        """Returns the expression for each parameter, by today's name."""
        positional: list[ast.expr] = []
        keywords: dict[str, ast.expr] = {}
        doubts = []
        is_counted = True
        for call in instance.calls:
            # The first argument of `partial` is the class.
            is_partial = any(
                isinstance(value, kinds.Partial)
                for value in self.values.of(call)
            )
            for node in call.args[is_partial:]:
                items = [node]
                if isinstance(node, ast.Starred):
                    value = self.values.one(node.value)
                    if isinstance(value, kinds.Items) and not value.is_open:
                        items = value.items
                    else:
                        is_counted = False
                        doubts.append("*args")
                positional += items if is_counted else []
            # A call cannot repeat a keyword, but it replaces a partial's.
            own = {}
            for keyword in call.keywords:
                if keyword.arg:
                    own[keyword.arg] = keyword.value
                    continue
                table = self.values.one(keyword.value)
                if not isinstance(table, kinds.Table) or table.is_open:
                    keywords = {}
                    doubts.append("**kwargs")
                own |= table.entries if isinstance(table, kinds.Table) else {}
            keywords |= own

        signature = keras_names.SIGNATURES[instance.name]
        if signature.cell_type and self._has_older_order(positional):
            positional = positional[:1]
            doubts.append(_ORDER)
        elif (
            len(positional) > len(signature.parameters) and signature.cell_type
        ):
            doubts.append(_ORDER)
        renamed = keras_names.KERAS_1_ARGUMENTS
        nodes = dict(zip(signature.parameters, positional))
        nodes |= {renamed.get(k, str(k)): node for k, node in keywords.items()}
        return _Given(nodes, doubts)

    def _has_older_order(self, positional: list[ast.expr]) -> bool:
        second = self._plain(positional[1]) if positional[1:] else None
        if isinstance(second, str):
            return second.endswith(_INITIALIZERS)
        return isinstance(second, (float, int))

    def _argument(self, name: str, node: ast.expr) -> Any:
        if name.endswith("activation"):
            found = {self._activation(value) for value in self.values.of(node)}
            return found.pop() if len(found) == 1 else UNKNOWN
        value = self.values.one(node)
        if name == "dtype" and isinstance(value, kinds.Imported):
            module, _, dtype = value.path.rpartition(".")
            is_dtype = module in ("jax.numpy", "numpy", "tensorflow", "torch")
            return dtype if is_dtype else UNKNOWN
        return self._plain(node)

    def _plain(self, node: ast.expr) -> Any:
        value = self.values.one(node)
        return value.value if isinstance(value, kinds.Constant) else UNKNOWN

    def _activation(self, value: kinds.Value, may_wrap: bool = True) -> Any:
        """Returns the name that a saved model would have for it."""
        match value:
            case kinds.Constant(None):
                return "linear"
            case kinds.Constant(str(name)):
                return name
            case kinds.Imported(path):
                return keras_names.function_name(path) or UNKNOWN
            case kinds.Function(name):
                return f"custom {name}"
            case Instance(name) if name in keras_names.ACTIVATION_LAYERS:
                return name
            case Instance("Activation") if may_wrap:
                inner = self._given(value).nodes.get("activation")
                return self._activation(self.values.one(inner), may_wrap=False)
        return UNKNOWN


def _construct(layer: Layer) -> None:
    """Changes the arguments as Keras's constructors do."""
    arguments = layer.arguments
    for name in {"dropout", "recurrent_dropout"} & arguments.keys():
        is_number = isinstance(rate := arguments[name], (float, int))
        arguments[name] = min(1.0, max(0.0, rate)) if is_number else UNKNOWN
    if isinstance(dtype := arguments.get("dtype"), str):
        arguments["dtype"] = dtype.removeprefix("mixed_")
    has_gates = arguments["cell_type"] in ("gru", "lstm")
    if has_gates and arguments.get("recurrent_dropout", 0) not in (0, UNKNOWN):
        if arguments.get("implementation") != 1:
            layer.implied = ("implementation",)
        arguments["implementation"] = 1
