"""Fingerprints: hashes that differ if the code or the data of a method differs.

Databases store them, so a change to the algorithm must keep the old one for comparison.
"""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from modelsynth.methods.bytecode import Variable
from modelsynth.methods.dependencies import SCALAR_TYPES, Node, NodeBuilder

type ObjectKey = int | tuple[int, str, bool]
type Graph = dict[ObjectKey, tuple[Any, Node]]  # Holding each object keeps its id unique.


class _Mutation(NamedTuple):
    """A change that methods made to one object, such as a cache or a counter."""

    target: Any
    before: Node
    after: Node


_mutations: dict[ObjectKey, _Mutation] = {}


def compute_fingerprint(function: Callable[..., Any]) -> str:
    """Hash the dependency graph of `function`, without the changes that methods made to it.

    Color refinement (Weisfeiler-Leman) makes the hash independent of set order and of object
    identity, and handles cycles.
    """
    builder = NodeBuilder(function)
    graph = _build_graph(function, builder)
    colors = {}
    edges = {}
    for key, (_, node) in graph.items():
        texts = [builder.encode_scalar(c) if type(c) in SCALAR_TYPES else "" for c in node.children]
        colors[key] = _hash_texts([node.label, *(texts if node.is_ordered else sorted(texts))])
        edges[key] = [_get_key(c) for c in node.children if type(c) not in SCALAR_TYPES]
    color_count = 0
    while color_count < (color_count := len(set(colors.values()))):
        previous_colors = colors.copy()
        for key, (_, node) in graph.items():
            texts = [previous_colors[child_key] for child_key in edges[key]]
            colors[key] = _hash_texts([colors[key], *(texts if node.is_ordered else sorted(texts))])
    return _hash_texts([colors[id(function)], *sorted(set(colors.values()))])


@contextmanager
def track_mutations(functions: Iterable[Callable[..., Any]]) -> Iterator[None]:
    """Attribute to `functions` every change that the block makes to their dependencies."""
    builders = {function: NodeBuilder(function) for function in functions}
    graphs = [(builder, _build_graph(f, builder)) for f, builder in builders.items()]
    try:
        yield
    finally:
        for builder, graph in graphs:
            for key, (target, before) in graph.items():
                after = builder.build_node(target)
                if not _is_same_state(before, after):
                    _mutations[key] = _Mutation(target, before, after)


def _build_graph(root: Any, builder: NodeBuilder) -> Graph:
    graph: Graph = {}
    pending = [root]
    while pending:
        value = pending.pop()
        key = _get_key(value)
        if key in graph:
            continue
        node = builder.build_node(value)
        if key in _mutations and _is_same_state(node, _mutations[key].after):
            node = _mutations[key].before
        graph[key] = value, node
        pending += [child for child in node.children if type(child) not in SCALAR_TYPES]
    return graph


def _get_key(value: Any) -> ObjectKey:
    return (
        (id(value.scope), value.name, value.is_lookup_only)
        if type(value) is Variable
        else id(value)
    )


def _is_same_state(first: Node, second: Node) -> bool:
    return (
        first.label == second.label
        and len(first.children) == len(second.children)
        and all(map(_is_same_child, first.children, second.children))
    )


def _is_same_child(first: Any, second: Any) -> bool:
    if type(first) in SCALAR_TYPES:
        return type(first) is type(second) and (first is second or first == second)
    return _get_key(first) == _get_key(second)


def _hash_texts(texts: list[str]) -> str:
    return hashlib.blake2b("\0".join(texts).encode(), digest_size=16).hexdigest()


def compute_legacy_fingerprint(function: Callable[..., Any]) -> str:
    """Compute the 16-digit fingerprint of `function` that release 0.1.0 stored in databases."""
    constants = list(_iterate_legacy_constants(function, function.__module__, set()))
    return hashlib.sha256(repr(constants).encode()).hexdigest()[:16]


def _iterate_legacy_constants(value: Any, module: str, visited: set[object]) -> Iterator[object]:
    value = inspect.unwrap(value) if callable(value) else value
    children: Iterable[object] = ()
    if isinstance(value, FunctionType) and value.__module__ == module and value not in visited:
        visited.add(value)
        global_values = [value.__globals__.get(name) for name in _iterate_names(value.__code__)]
        cell_values = [v for c in value.__closure__ or () for v in Variable(c, "").get_values()]
        children = value.__code__, value.__defaults__, *global_values, *cell_values
    elif isinstance(value, CodeType):
        children = value.co_code, value.co_names, value.co_consts
    elif isinstance(value, tuple):
        children = value
    elif isinstance(value, frozenset):
        children = sorted(value, key=repr)
    elif isinstance(value, int | float | str | bytes):
        yield value
    for child in children:
        yield from _iterate_legacy_constants(child, module, visited)


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)
