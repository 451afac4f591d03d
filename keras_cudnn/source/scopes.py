"""Finds the statements that may have given a name its value.

Code is taken to run from top to bottom, with any branch and any number of
rounds of a loop. A function may be called at any time after its definition.
"""

import ast
import bisect
import collections
import dataclasses
import itertools
import sys
from collections.abc import Iterator
from typing import Any
from typing import NamedTuple

from keras_cudnn.source import keras_names

Position = tuple[int, int]
_FIRST, _LAST = (0, 0), (sys.maxsize, 0)
# Past this many candidates, a name counts as unknown, which keeps time linear.
MAX_CANDIDATES = 32

_FUNCTIONS = (ast.AsyncFunctionDef, ast.FunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.DictComp, ast.GeneratorExp, ast.ListComp, ast.SetComp)
_LOOPS = (ast.AsyncFor, ast.For, ast.While)


class Binding(NamedTuple):
    position: Position
    # Code up to here can only be reached through this binding.
    certain_until: Position
    # An expression, a definition, an import's dotted name, or `None`.
    value: ast.AST | str | None
    # Whether the name gets one of the value's items, as in a `for` loop.
    is_item: bool = False


_UNKNOWN = Binding(_FIRST, _FIRST, None)


@dataclasses.dataclass(eq=False)
class Scope:
    node: ast.AST | None = None
    parent: "Scope | None" = None
    bindings: dict[str, list[Binding]] = dataclasses.field(default_factory=dict)
    # What functions assign through `global` or `nonlocal`, at any time.
    from_inside: dict[str, list[Binding]] = dataclasses.field(
        default_factory=dict
    )
    # The scope that each `global` or `nonlocal` name belongs to.
    declared: dict[str, "Scope"] = dataclasses.field(default_factory=dict)


class Scopes:
    def __init__(self, body: list[ast.stmt]) -> None:
        self.module = Scope()
        self.parents: dict[ast.AST, ast.AST] = {}
        self.calls: list[ast.Call] = []
        self.reads: dict[str, list[ast.Name]] = collections.defaultdict(list)
        # The targets `something.name`, by that name.
        self.stores: dict[str, list[ast.Attribute]] = {}
        self._scopes: dict[ast.AST, Scope] = {}
        self._block_ends: dict[ast.AST, Position] = {}
        self._star_imports: list[Position] = []
        self.sets_attributes_by_name = False
        self._walk(ast.Module(body, []))
        self.calls.sort(key=_end)
        for scope in set(self._scopes.values()):
            for bindings in scope.bindings.values():
                bindings.sort(key=_position)

    def _walk(self, root: ast.AST) -> None:
        # A long sum is a deep tree, so this does not recurse.
        pending = [(root, self.module)]
        while pending:
            node, scope = pending.pop()
            self._scopes[node] = inner = scope
            self._visit(node, scope)
            if isinstance(node, (*_FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef)):
                inner = Scope(node, scope)
                if isinstance(node, _FUNCTIONS):
                    self._bind_parameters(node.args, inner)
            children = []
            for field in node._fields:
                value: Any = getattr(node, field, None)
                is_inside = field == "body" or isinstance(node, _COMPREHENSIONS)
                for child in value if isinstance(value, list) else [value]:
                    if isinstance(child, ast.AST) and field != "ctx":
                        self.parents[child] = node
                        children.append((child, inner if is_inside else scope))
                    if isinstance(child, ast.stmt) and node is not root:
                        self._block_ends[child] = _end(value[-1])
            pending += reversed(children)

    def _visit(self, node: ast.AST, scope: Scope) -> None:
        match node:
            case ast.Name(name, ast.Load()):
                self.reads[name].append(node)
                self.sets_attributes_by_name |= name in ("setattr", "vars")
            case ast.Attribute(_, "__dict__" | "__setattr__"):
                self.sets_attributes_by_name = True
            case ast.Name(name):
                self._bind_target(node, scope)
            case ast.Call():
                self.calls.append(node)
            case ast.Attribute(_, name, ast.Store() | ast.Del()):
                self.stores.setdefault(name, []).append(node)
            case ast.Import(aliases):
                for alias in aliases:
                    root = alias.name.partition(".")[0]
                    path = alias.name if alias.asname else root
                    self._define(node, alias.asname or root, path)
            case ast.ImportFrom():
                self._import_from(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._define(node, node.name, node)
            case ast.Global(names):
                scope.declared |= dict.fromkeys(names, self.module)
            case ast.Nonlocal(names):
                scope.declared |= {n: self._owner(scope, n, 1) for n in names}
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
                | ast.MatchMapping(rest=str(name))
            ):
                self._bind(scope, name, Binding(_start(node), _FIRST, None))

    def _bind_parameters(self, found: ast.arguments, scope: Scope) -> None:
        positional = [*found.posonlyargs, *found.args]
        defaults = dict(zip(positional[::-1], found.defaults[::-1]))
        either = defaults | dict(zip(found.kwonlyargs, found.kw_defaults))
        for each in *positional, *found.kwonlyargs, found.vararg, found.kwarg:
            if each:
                self._bind(scope, each.arg, _UNKNOWN)
                # A default is one candidate, which shows that `cell=GRU` may
                # be a recurrent layer.
                default = _UNKNOWN._replace(value=either.get(each))
                self._bind(scope, each.arg, default)

    def _import_from(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            if alias.name != "*":
                path = f"{module}.{alias.name}"
                self._define(node, alias.asname or alias.name, path)
            elif (names := keras_names.star_exports(module)) is None:
                self._star_imports.append(_end(node))
            else:
                for name in names:
                    self._define(node, name, f"{module}.{name}")

    def _define(self, statement: ast.stmt, name: str, value: Any) -> None:
        until = self._block_ends.get(statement, _LAST)
        binding = Binding(_end(statement), until, value)
        self._bind(self._scopes[statement], name, binding)

    def _bind_target(self, target: ast.Name, scope: Scope) -> None:
        holder = self.parents[target]
        while isinstance(holder, (ast.List, ast.Starred, ast.Tuple)):
            holder = self.parents[holder]
        is_whole = holder is self.parents[target]
        match holder:
            case ast.AnnAssign(value=None):
                return
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
                return self._define(holder, target.id, self.assigned(target))
            case ast.For(iter=items, body=body) if is_whole:
                binding = Binding(_end(items), _end(body[-1]), items, True)
            case ast.comprehension(iter=items) if is_whole:
                binding = Binding(_FIRST, _LAST, items, True)
            case ast.NamedExpr(value=value):
                while isinstance(scope.node, _COMPREHENSIONS) and scope.parent:
                    scope = scope.parent
                binding = Binding(_end(holder), _FIRST, value)
            case ast.comprehension():
                binding = _UNKNOWN
            case _:
                binding = Binding(_end(target), _FIRST, None)
        self._bind(scope, target.id, binding)

    def _bind(self, scope: Scope, name: str, binding: Binding) -> None:
        owner = scope.declared.get(name, scope)
        table = owner.bindings if owner is scope else owner.from_inside
        table.setdefault(name, []).append(binding)

    def assigned(self, target: ast.expr) -> ast.expr | None:
        """Returns the expression that a plain assignment gives `target`."""
        match self.parents[target]:
            case ast.Assign(value=value) | ast.AnnAssign(value=value):
                return value
            case ast.Tuple(targets) | ast.List(targets) as group:
                values = getattr(self.assigned(group), "elts", [])
                if len(values) == len(targets) <= MAX_CANDIDATES and not any(
                    isinstance(each, ast.Starred) for each in values
                ):
                    return values[targets.index(target)]
        return None

    def is_shared(self, binding: Binding) -> bool:
        """Whether the value got another name too, as in `a = b = {}`."""
        if not isinstance(binding.value, ast.expr):
            return False
        holder = self.parents[binding.value]
        return isinstance(holder, ast.Assign) and len(holder.targets) > 1

    def defines(self, home: ast.ClassDef, name: str) -> bool:
        return name in self._scopes[home.body[0]].bindings

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def _outwards(self, scope: Scope, name: str) -> Iterator[Scope]:
        """Yields the scopes in which Python looks for `name`."""
        yield scope
        while scope.parent:
            scope = scope.declared.get(name, scope.parent)
            # A class's names are not visible from the functions inside it.
            if not isinstance(scope.node, ast.ClassDef):
                yield scope

    def _owner(self, scope: Scope, name: str, skipped: int = 0) -> Scope:
        scopes = itertools.islice(self._outwards(scope, name), skipped, None)
        return next((s for s in scopes if name in s.bindings), self.module)

    def owner(self, name: ast.Name) -> Scope:
        return self._owner(self._scopes[name], name.id)

    def lookup(self, name: ast.Name) -> tuple[list[Binding], bool]:
        """Returns the bindings that may hold where `name` is read.

        The flag says whether code that is out of sight, such as a star
        import, may have replaced them.
        """
        owner = self.owner(name)
        now, is_deferred = _start(name), False
        scope = self._scopes[name]
        while scope is not owner and scope.parent:
            if isinstance(scope.node, _FUNCTIONS):
                now, is_deferred = _start(scope.node), True
            scope = scope.parent

        bindings = owner.bindings.get(name.id, [])
        first = last = bisect.bisect_right(bindings, now, key=_position)
        since = _FIRST
        while first > 0 and last - first <= MAX_CANDIDATES:
            first -= 1
            if now <= bindings[first].certain_until:
                since = bindings[first].position
                break
        until = _LAST if is_deferred else self._end_of_loops(name, since)
        last = bisect.bisect_right(bindings, until, key=_position)
        if first == last:
            # A notebook's cells may have been run in another order.
            first, last = 0, len(bindings)
        found = bindings[first : min(last, first + MAX_CANDIDATES)]
        others = owner.from_inside.get(name.id, [])
        if max(last - first, len(others)) > MAX_CANDIDATES:
            found.append(_UNKNOWN)
        if isinstance(owner.node, ast.ClassDef) and since == _FIRST:
            # Until a class has assigned the name, it means one from outside.
            found.append(_UNKNOWN)

        stars = self._star_imports
        has_star = bisect.bisect(stars, since) < bisect.bisect(stars, until)
        is_open = has_star or "exec" in self.reads or "globals" in self.reads
        return found + others[:MAX_CANDIDATES], is_open and owner is self.module

    def _end_of_loops(self, name: ast.Name, since: Position) -> Position:
        """A later binding reaches `name` in the next round of a loop."""
        end = _start(name)
        for node in self.ancestors(name):
            is_loop = isinstance(node, (*_LOOPS, *_COMPREHENSIONS))
            if is_loop and since <= _start(node):
                end = _end(node)
        return end


def _position(binding: Binding) -> Position:
    return binding.position


def _start(node: Any) -> Position:
    return node.lineno, node.col_offset


def _end(node: Any) -> Position:
    return node.end_lineno, node.end_col_offset
