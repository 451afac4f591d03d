"""Copies a model's objects, so that it keeps what no config holds.

`copy.deepcopy` and `clone_model` will not do. Both remake each layer from its
config, which forgets attributes, hooks, LoRA, seeds and much else.
"""

import collections
import copy
import functools
import inspect
import pickle
import types
import weakref
from collections.abc import Iterator
from typing import Any

from keras.src import backend
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.layers.layer import Layer
from keras.src.layers.preprocessing.index_lookup import IndexLookup
from keras.src.ops.function import Function
from keras.src.ops.function import make_node_key
from keras.src.ops.node import Node
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.saving.keras_saveable import KerasSaveable
from keras.src.trainers.trainer import BaseTrainer
from keras.src.utils.tracking import Tracker

_CONSTANT = (str, bytes, int, float, type, types.ModuleType, inspect.Signature)
# The objects of these packages stand for a device, a table or compiled code.
_SHARED = ("jax.", "jaxlib.", "tensorflow.", "keras.src.distribution.")
# A model makes these again when it needs them. They work on the original.
_TRACED = (
    "train_function test_function predict_function ddp_model "
    "_eval_epoch_iterator _jax_state"
).split()
_COPY_ERRORS = (RuntimeError, TypeError, ValueError, pickle.PicklingError)


class ObjectCopier:
    """Copies `root` or a part of it. Each object gets one copy.

    `shared` lists each object that may have state and could not be copied,
    with the layer that holds it. The copy then holds the original object.
    """

    def __init__(self, root: Layer) -> None:
        self.shared: list[tuple[Layer, Any]] = []
        # By the original's id, as in the memo of `copy.deepcopy`.
        self.copies: dict[int, Any] = {}
        self._originals: list[Any] = []
        self._own: set[int] = set()
        self._holder = root
        self._unfilled: collections.deque[Any] = collections.deque()
        self._include(root)

    def replace(self, old: Any, new: Any) -> Any:
        """Makes `new` stand wherever the original has `old`."""
        self.copies[id(old)] = new
        self._originals.append(old)
        return new

    def copy(self, old: Any) -> Any:
        new, filled = self._copy(old), []
        # A queue, since a long chain of layers would overflow the stack.
        while self._unfilled:
            source, target, self._holder = self._unfilled.popleft()
            self._fill(source, target)
            filled.append((source, target))
        for source, target in filled:
            self._renew_ids(source, target)
        return new

    def _include(self, root: Layer) -> None:
        self._own.update(map(id, root._flatten_layers()))
        for variable in root.variables:
            self._own.add(id(variable))
            if variable._value is not None:
                self._own.add(id(variable._value))

    def _copy(self, old: Any) -> Any:
        if id(old) in self.copies:
            return self.copies[id(old)]
        if old is None or type(old) is object or isinstance(old, _CONSTANT):
            return old
        return self.replace(old, self._make(old))

    def _make(self, old: Any) -> Any:
        cls = type(old)
        if cls.__module__.startswith("tensorflow.python.trackable."):
            return self._tensorflow_record(old)
        if isinstance(old, (list, dict, set, tuple, frozenset)):
            return self._container(old)
        if isinstance(old, (types.FunctionType, types.MethodType, weakref.ref)):
            return self._code(old) if self._reaches_model(old) else old
        if isinstance(old, functools.partial):
            parts = self._copy((old.func, old.args, old.keywords))
            return cls(parts[0], *parts[1], **parts[2])
        if self._is_in_another_graph(old):
            return old
        if isinstance(old, Layer) and id(old) not in self._own:
            self._include(old)
        if cls.__module__.startswith(_SHARED) and not _is_tensor(old):
            if self._has_state(old):
                self.shared.append((self._holder, old))
            return old
        is_keras = isinstance(old, (KerasSaveable, backend.Variable))
        if is_keras or cls.__module__.startswith("keras.src.utils."):
            # Until it is filled it has the original's attributes, for hashing.
            vars(new := object.__new__(cls)).update(vars(old))
            return self._fill_later(old, new)
        try:
            return self._tensor(old) if _is_tensor(old) else self._other(old)
        except _COPY_ERRORS:
            # A tensor that cannot be read was left behind by a compiled step.
            if not _is_tensor(old):
                self.shared.append((self._holder, old))
            return old

    def _other(self, old: Any) -> Any:
        if hasattr(type(old), "__deepcopy__") or not hasattr(old, "__dict__"):
            return copy.deepcopy(old, self.copies)
        # The class decides what a copy has, and may leave a cache out.
        new = copy.copy(old)
        return new if new is old else self._fill_later(old, new)

    def _tensor(self, old: Any) -> Any:
        if not hasattr(old, "__deepcopy__"):
            return old
        if getattr(old, "grad_fn", None) is not None:
            return old.detach().clone()
        new = copy.deepcopy(old)
        for hook in (getattr(old, "_backward_hooks", None) or {}).values():
            new.register_hook(self._copy(hook))
        return new

    def _container(self, old: Any) -> Any:
        """Avoids the methods of subclasses, which track what is added."""
        cls: Any = type(old)
        if isinstance(old, (tuple, frozenset)):
            items = [self._copy(item) for item in old]
            if all(a is b for a, b in zip(items, old)):
                return old
            return cls._make(items) if hasattr(cls, "_make") else cls(items)
        new = self.replace(old, cls.__new__(cls))
        if isinstance(old, list):
            list.extend(new, map(self._copy, old))
        elif isinstance(old, set):
            set.update(new, map(self._copy, old))
        else:
            is_ordered = isinstance(old, collections.OrderedDict)
            base: Any = collections.OrderedDict if is_ordered else dict
            for key, value in old.items():
                base.__setitem__(new, self._copy(key), self._copy(value))
            if isinstance(old, collections.defaultdict):
                new.default_factory = self._copy(old.default_factory)
        if not hasattr(old, "__dict__"):
            return new
        vars(new).update(vars(old))
        return self._fill_later(old, new)

    def _tensorflow_record(self, old: Any) -> Any:
        """Copies what TensorFlow notes of attributes, for its checkpoints."""
        if isinstance(old, list):
            return type(old)(self._copy(list(old)))
        if hasattr(old, "__wrapped__"):  # A dict or a tuple.
            return type(old)(self._copy(old.__wrapped__))
        if hasattr(old, "ref"):
            return type(old)(old.name, self._copy(old.ref))
        return old

    def _code(self, old: Any) -> Any:
        """Returns a function that works on the copy, as `old` does on `root`.

        All else that it refers to stays, such as a list that a hook fills.
        """

        def moved(value: Any) -> Any:
            return self._copy(value) if self._reaches_model(value) else value

        if isinstance(old, weakref.ref):
            return weakref.ref(self._copy(old()))
        if isinstance(old, types.MethodType):
            return types.MethodType(moved(old.__func__), moved(old.__self__))
        names = [n for n, v in _globals(old).items() if self._reaches_model(v)]
        scope = dict(old.__globals__) if names else old.__globals__
        cells = [
            types.CellType() if self._reaches_model(cell) else cell
            for cell in old.__closure__ or ()
        ]
        new = types.FunctionType(old.__code__, scope, closure=tuple(cells))
        # It may refer to itself, so it is known before it is complete.
        self.replace(old, new)
        scope.update({name: self._copy(scope[name]) for name in names})
        for source, target in zip(old.__closure__ or (), cells):
            if target is not source:
                target.cell_contents = self._copy(source.cell_contents)
        for name in functools.WRAPPER_ASSIGNMENTS:
            setattr(new, name, getattr(old, name))
        new.__defaults__ = tuple(map(moved, old.__defaults__ or ())) or None
        new.__kwdefaults__ = moved(old.__kwdefaults__)
        vars(new).update({k: moved(v) for k, v in vars(old).items()})
        return new

    def _reaches_model(self, start: Any) -> bool:
        pending, seen = [start], set()
        while pending:
            value = pending.pop()
            if id(value) in self._own:
                return True
            if id(value) not in seen:
                seen.add(id(value))
                pending += _referents(value)
        return False

    def _is_in_another_graph(self, old: Any) -> bool:
        """A shared layer also remembers its calls in other models."""
        if isinstance(old, KerasTensor):
            old = getattr(old, "_keras_history", None)
        elif not isinstance(old, Node):
            return False
        operation = getattr(old, "operation", None)
        return isinstance(operation, Layer) and id(operation) not in self._own

    def _has_state(self, old: Any) -> bool:
        if hasattr(old, "__wrapped__"):
            return self._reaches_model(old.__wrapped__)
        # A vocabulary's table never changes, since `adapt` makes a new one.
        is_table = isinstance(self._holder, IndexLookup)
        return hasattr(old, "_trackable_children") and not is_table

    def _fill_later(self, old: Any, new: Any) -> Any:
        holder = old if isinstance(old, Layer) else self._holder
        self._unfilled.append((old, new, holder))
        return new

    def _fill(self, old: Any, new: Any) -> None:
        for name, value in list(vars(new).items()):
            if value is not vars(old).get(name):
                continue
            if isinstance(old, BaseTrainer):
                value = _without_traces(name, value)
            if isinstance(old, Layer) and name == "_runtime_record":
                value = type(value)()
            vars(new)[name] = self._copy(value)

    def _renew_ids(self, old: Any, new: Any) -> None:
        """Updates the tables in which Keras knows an object by its id."""
        if isinstance(old, Tracker):
            for name, (_, store) in new.config.items():
                new.stored_ids[name] = set(map(id, store))
        elif isinstance(old, Function):
            vars(new)["_nodes"] = {
                make_node_key(self.copies[id(operation)], index)
                for operation in old._operations
                for index in range(len(operation._inbound_nodes))
                if make_node_key(operation, index) in old._nodes
            }
        elif isinstance(old, BaseOptimizer):
            keys = {
                old._var_key(each): old._var_key(self.copies[id(each)])
                for each in self._originals
                if isinstance(each, backend.Variable)
            }
            for table in vars(new).values():
                if isinstance(table, dict):
                    for key in keys.keys() & table.keys():
                        table[keys[key]] = table.pop(key)
                elif isinstance(table, set):
                    for key in keys.keys() & table:
                        table.symmetric_difference_update({key, keys[key]})


def _without_traces(name: str, value: Any) -> Any:
    """Takes a model's attribute. TensorFlow also lists the steps in two."""
    if name == "_self_unconditional_checkpoint_dependencies":
        return [each for each in value if each.name not in _TRACED]
    if name == "_self_unconditional_dependency_names":
        return {key: value[key] for key in value if key not in _TRACED}
    return None if name in _TRACED else value


def _is_tensor(value: Any) -> bool:
    is_variable = isinstance(value, backend.Variable)
    return backend.ops.is_tensor(value) and not is_variable


def _referents(value: Any) -> list[Any]:
    """Returns what a function, or a container that it uses, leads to."""
    if isinstance(value, types.FunctionType):
        defaults = [value.__defaults__, value.__kwdefaults__]
        return [value.__closure__, *defaults, *_globals(value).values()]
    if isinstance(value, types.CellType):
        is_empty = value == types.CellType()
        return [] if is_empty else [value.cell_contents]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, (list, tuple, set)) else []


def _globals(function: Any) -> dict[str, Any]:
    """Returns the global variables that a function names."""
    names, scope = _names(function.__code__), function.__globals__
    return {name: scope[name] for name in names if name in scope}


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
