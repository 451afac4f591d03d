"""Says which values an expression may have, without running it."""

import ast
import operator
from collections.abc import Callable
from collections.abc import Iterable
from typing import Any

from keras_cudnn.source import keras_names
from keras_cudnn.source.kinds import OWN_OBJECT
from keras_cudnn.source.kinds import UNKNOWN
from keras_cudnn.source.kinds import Candidates
from keras_cudnn.source.kinds import Constant
from keras_cudnn.source.kinds import Function
from keras_cudnn.source.kinds import Imported
from keras_cudnn.source.kinds import Instance
from keras_cudnn.source.kinds import Items
from keras_cudnn.source.kinds import OwnClass
from keras_cudnn.source.kinds import Partial
from keras_cudnn.source.kinds import Table
from keras_cudnn.source.kinds import Value
from keras_cudnn.source.scopes import MAX_CANDIDATES
from keras_cudnn.source.scopes import Binding
from keras_cudnn.source.scopes import Scope
from keras_cudnn.source.scopes import Scopes

# A value that takes more steps to follow, or is longer, counts as unknown.
MAX_DEPTH = 64
_MAX_LENGTH = 256

_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_IMPORTERS = ("importlib.import_module", "pytest.importorskip")
_READERS = {f"builtins.{name}" for name in ("dict", "len", "print", "str")}
_READING_METHODS = ("copy", "get", "items", "keys", "values")
# A notebook often gets these two from a cell that is no longer there.
_CUSTOMARY = {"keras": "keras", "tf": "tensorflow"}


class Values:
    def __init__(self, scopes: Scopes) -> None:
        self.scopes = scopes
        self._known: dict[ast.AST, Candidates] = {}
        self._changed_in: dict[str, set[Scope]] = {}
        self._depth = 0

    def one(self, node: ast.AST | None) -> Value:
        """Returns the only value that `node` can have, or `UNKNOWN`."""
        candidates = self.of(node)
        return candidates[0] if len(candidates) == 1 else UNKNOWN

    def of(self, node: ast.AST | None) -> Candidates:
        if node in self._known:
            return self._known[node]
        if node is None or self._depth >= MAX_DEPTH:
            return (UNKNOWN,)
        # This is the answer for a value that depends on itself.
        self._known[node] = (UNKNOWN,)
        self._depth += 1
        found = tuple(dict.fromkeys(self._evaluate(node)))
        self._depth -= 1
        if not 0 < len(found) <= MAX_CANDIDATES:
            found = (*found[:MAX_CANDIDATES], UNKNOWN)
        self._known[node] = found
        return found

    def _evaluate(self, node: ast.AST) -> Iterable[Value]:
        match node:
            case ast.Constant(value):
                return [_constant(value)]
            case ast.Name():
                return self._name(node)
            case ast.Attribute(ast.Name("self"), name) if name != "keras":
                return self._own_attribute(node)
            case ast.Attribute(owner, name):
                return self._attribute(owner, name)
            case ast.Call(callee):
                callees = _without_none(self.of(callee))
                return [v for each in callees for v in self._call(each, node)]
            case ast.Subscript(owner, key):
                return self._subscript(owner, key)
            case ast.IfExp(test, yes, no):
                if isinstance(known := self.one(test), Constant):
                    return self.of(yes if known.value else no)
                return self.of(yes) + self.of(no)
            case ast.Dict(keys, values):
                return [self._table(zip(keys, values))]
            case ast.List(items) | ast.Tuple(items) if (
                len(items) <= _MAX_LENGTH
            ):
                is_open = any(isinstance(item, ast.Starred) for item in items)
                return [Items(items, is_open)]
            case ast.ListComp(item):
                return [Items([item], is_open=True)]
            case ast.BinOp() | ast.UnaryOp():
                return [self._arithmetic(node)]
            case ast.Lambda():
                return [Function("<lambda>")]
            case ast.FunctionDef(name=name, decorator_list=[]):
                return [Function(name)]
            case ast.ClassDef(bases=bases):
                parents = (v for base in bases for v in self.of(base))
                names = filter(None, map(_recurrent_class, parents))
                return [OwnClass(next(names, None))]
        return [UNKNOWN]

    def _name(self, node: ast.Name) -> Iterable[Value]:
        bindings, is_open = self.scopes.lookup(node)
        if not bindings:
            return [Imported(_CUSTOMARY.get(node.id, f"builtins.{node.id}"))]
        if any(map(_imports_keras, bindings)):
            bindings = [b for b in bindings if not self._is_stand_in(b)]
        found = [value for each in bindings for value in self._bound(each)]
        if node.id == "keras" and UNKNOWN in found:
            found.append(Imported("keras"))
        if any(isinstance(value, (Items, Table)) for value in found):
            is_open = is_open or self._may_change(node, bindings)
        # Code out of sight replaces settings, but hardly a module or a class.
        has_data = any(isinstance(v, (Constant, Items, Table)) for v in found)
        return [*found, UNKNOWN] if is_open and has_data else found

    def _is_stand_in(self, binding: Binding) -> bool:
        """Whether an `except` block puts a dummy in place of a Keras name."""
        if not isinstance(node := binding.value, ast.AST):
            return False
        around = self.scopes.ancestors(node)
        if not any(isinstance(each, ast.ExceptHandler) for each in around):
            return False
        return not any(map(_is_keras, self.of(node)))

    def _bound(self, binding: Binding) -> Iterable[Value]:
        if isinstance(binding.value, str):
            value = _imported(binding.value)
            # Many projects choose their Keras in one module, for the others.
            if binding.value.endswith(".keras") and value != Imported("keras"):
                return [Imported("keras"), UNKNOWN]
            return [value]
        if not binding.is_item:
            return self.of(binding.value)
        items = self.one(binding.value)
        return self._any_of(items.items if isinstance(items, Items) else [])

    def _may_change(self, name: ast.Name, bindings: list[Binding]) -> bool:
        """Whether a dict or list is changed, or reaches code that might."""
        if name.id not in self._changed_in:
            self._changed_in[name.id] = {
                self.scopes.owner(read)
                for read in self.scopes.reads[name.id]
                if not self._only_reads(read)
            }
        owner = self.scopes.owner(name)
        return (
            owner in self._changed_in[name.id]
            or isinstance(owner.node, ast.ClassDef)
            or any(self.scopes.is_shared(each) for each in bindings)
        )

    def _only_reads(self, name: ast.Name) -> bool:
        match parent := self.scopes.parents[name]:
            case ast.keyword(None) | ast.Starred() | ast.Expr() | ast.Compare():
                return True
            case ast.For() | ast.comprehension() | ast.FormattedValue():
                return True
            case ast.Subscript(ctx=ast.Load()):
                return True
            case ast.Attribute(_, method):
                return method in _READING_METHODS
            case ast.Dict(keys, values):
                return (None, name) in zip(keys, values)
            case ast.keyword():
                parent = self.scopes.parents[parent]
        callee = self.one(parent.func) if isinstance(parent, ast.Call) else None
        if isinstance(callee, Imported):
            return callee.path in _READERS
        return isinstance(callee, Partial)

    def _own_attribute(self, node: ast.Attribute) -> Iterable[Value]:
        """Follows `self.name`, if nothing but its own class can assign it."""
        stores = self.scopes.stores.get(node.attr, [])
        home = self._class_around(node)
        if not home or not 0 < len(stores) <= MAX_CANDIDATES:
            return [UNKNOWN]
        own = [
            store
            for store in stores
            if self._class_around(store) is home and _is_self(store.value)
        ]
        found = self._any_of([self.scopes.assigned(store) for store in own])
        others = [store for store in stores if store not in own]
        is_open = (
            self.scopes.sets_attributes_by_name
            or self.scopes.defines(home, node.attr)
            or not all(map(self._is_plain_base, home.bases))
            or not all(map(self._is_in_unrelated_class, others))
        )
        return [*found, UNKNOWN] if is_open else found

    def _class_around(self, node: ast.AST) -> ast.ClassDef | None:
        around = self.scopes.ancestors(node)
        return next((n for n in around if isinstance(n, ast.ClassDef)), None)

    def _is_plain_base(self, base: ast.expr) -> bool:
        """Whether the class is one that leaves a subclass's settings alone."""
        value = self.one(base)
        return isinstance(value, Imported) and value.path.startswith(
            ("builtins.object", "keras.")
        )

    def _is_in_unrelated_class(self, store: ast.Attribute) -> bool:
        home = self._class_around(store)
        if not (home and _is_self(store.value)):
            return False
        return all(map(self._is_plain_base, home.bases))

    def _attribute(self, owner: ast.expr, name: str) -> Iterable[Value]:
        for value in _without_none(self.of(owner)):
            if isinstance(value, Imported):
                yield _imported(f"{value.path}.{name}")
            elif value is UNKNOWN and name == "keras":
                # This is TensorFlow, from a function that imports it lazily.
                yield Imported("keras")
            elif name == "from_config" and _recurrent_class(value):
                yield Imported(f"from_config.{_recurrent_class(value)}")
            else:
                yield UNKNOWN

    def _subscript(self, owner: ast.expr, key: ast.expr) -> Iterable[Value]:
        index = self.one(key)
        for value in self.of(owner):
            entries: dict[Any, ast.expr] = {}
            is_exact = isinstance(index, Constant)
            if isinstance(value, Table):
                entries = value.entries
            elif isinstance(value, Items):
                entries = dict(enumerate(value.items))
                is_exact = is_exact and not value.is_open
            if isinstance(index, Constant) and is_exact:
                yield from self._any_of([entries.get(index.value)])
            else:
                yield from self._any_of(entries.values())
                if isinstance(value, Table) and value.is_open:
                    yield UNKNOWN

    def _any_of(self, nodes: Iterable[ast.expr | None]) -> list[Value]:
        """Returns what a container or an object may hand out."""
        found: list[Value] = []
        for count, node in enumerate(nodes):
            if count == MAX_CANDIDATES:
                return [*found, UNKNOWN]
            # Nothing follows the changes to a dict or list that has no name.
            found += [
                UNKNOWN if isinstance(value, (Items, Table)) else value
                for value in self.of(node)
            ]
        return found or [UNKNOWN]

    def _call(self, callee: Value, call: ast.Call) -> Iterable[Value]:
        first = call.args[0] if call.args else None
        match callee:
            case Partial(name, calls):
                return [Instance(name, (*calls, call))]
            case OwnClass(str(base)):
                return [Instance(base, (call,), is_subclass=True)]
            case OwnClass():
                return [OWN_OBJECT]
            case Imported("functools.partial"):
                return [
                    Partial(value.name, (*value.calls, call))
                    if isinstance(value, Partial)
                    and len(value.calls) < MAX_DEPTH
                    else UNKNOWN
                    for value in self.of(first)
                ]
            case Imported("builtins.dict"):
                merged = [(None, table) for table in call.args]
                pairs = [(each.arg, each.value) for each in call.keywords]
                return [self._table([*merged, *pairs])]
            case Imported("builtins.getattr") if first and len(call.args) == 2:
                return [
                    value
                    for key in self.of(call.args[1])
                    for value in self._attribute(first, _text(key) or "?")
                ]
            case Imported("keras.activations.get"):
                return self.of(first)
            case Imported(path) if path in _IMPORTERS:
                module = _text(self.one(first))
                return [_imported(module) if module else UNKNOWN]
            case Imported(path) if path.startswith("from_config."):
                name = path.removeprefix("from_config.")
                return [Instance(name, (call,), is_subclass=True)]
        return [UNKNOWN]

    def _table(self, pairs: Iterable[tuple[Any, ast.expr]]) -> Table:
        """Each key is a keyword, an expression, or `None` for `**value`."""
        entries: dict[Any, ast.expr] = {}
        is_open = False
        for key, value in pairs:
            known = Constant(key) if isinstance(key, str) else self.one(key)
            if isinstance(known, Constant):
                entries[known.value] = value
                continue
            other = self.one(value) if key is None else UNKNOWN
            if not isinstance(other, Table) or other.is_open:
                # What is unknown may replace any entry before it.
                entries, is_open = {}, True
            entries |= other.entries if isinstance(other, Table) else {}
            if len(entries) > _MAX_LENGTH:
                break
        is_long = len(entries) > _MAX_LENGTH
        return Table({}, is_open=True) if is_long else Table(entries, is_open)

    def _arithmetic(self, node: ast.BinOp | ast.UnaryOp) -> Value:
        if isinstance(node, ast.UnaryOp):
            match node.op, self.one(node.operand):
                case ast.Not(), Constant(value):
                    return Constant(not value)
                case ast.USub(), Constant(int(number) | float(number)):
                    return Constant(-number)
            return UNKNOWN
        apply = _OPERATORS.get(type(node.op))
        match self.one(node.left), self.one(node.right):
            case Constant(int(a) | float(a)), Constant(int(b) | float(b)):
                if apply and (b or apply is not operator.truediv):
                    return _constant(apply(a, b))
        return UNKNOWN


def _constant(value: Any) -> Value:
    if isinstance(value, (bytes, complex)) or value is Ellipsis:
        return UNKNOWN
    if isinstance(value, str) and len(value) > _MAX_LENGTH:
        return UNKNOWN
    if isinstance(value, int) and value.bit_length() > _MAX_LENGTH:
        return UNKNOWN
    return Constant(value)


def _imported(path: str) -> Value:
    if path.endswith("?") or len(path) > _MAX_LENGTH:
        return UNKNOWN
    path = keras_names.canonical(path)
    name = keras_names.layer_name(path)
    if name in (*keras_names.SIGNATURES, *keras_names.ACTIVATION_LAYERS):
        return Partial(str(name))
    return Imported(path)


def _is_keras(value: Value) -> bool:
    if isinstance(value, Imported):
        return value.path.partition(".")[0] in ("keras", "tensorflow")
    return isinstance(value, Partial)


def _imports_keras(binding: Binding) -> bool:
    path = binding.value
    return isinstance(path, str) and _is_keras(_imported(path))


def _text(value: Value) -> str | None:
    is_text = isinstance(value, Constant) and isinstance(value.value, str)
    return value.value if isinstance(value, Constant) and is_text else None


def _is_self(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def _without_none(candidates: Candidates) -> list[Value]:
    """`None` stands in for a failed import, and cannot be called or used."""
    return [value for value in candidates if value != Constant(None)]


def _recurrent_class(value: Value) -> str | None:
    if isinstance(value, Partial) and value.name in keras_names.RECURRENT:
        return value.name
    return value.base if isinstance(value, OwnClass) else None
