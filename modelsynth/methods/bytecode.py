"""Static analysis of bytecode: a function's instructions, and the variables that it refers to."""

import dis
import importlib.util
import itertools
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

# These count as libraries in an editable install too, so that an upgrade changes no fingerprint.
OWN_PACKAGES = frozenset({"modelsynth", "netstrata"})
_STDLIB_DIRECTORY = sysconfig.get_path("stdlib")
_NAME_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "LOAD_FAST_CHECK"})


class Variable(NamedTuple):
    """A global variable or a closure variable, whether or not it is bound."""

    scope: dict[str, Any] | CellType
    name: str
    is_lookup_only: bool = False  # used only as `name[key]`, `name.get(key)` or `key in name`

    def get_values(self) -> list[Any]:
        """Return the value in a list, which is empty if the variable is unbound."""
        if isinstance(self.scope, dict):
            return [self.scope[self.name]] if self.name in self.scope else []
        try:
            return [self.scope.cell_contents]
        except ValueError:
            return []


def is_library_module(module_name: str) -> bool:
    """Return whether `module_name` is in Python, an installed distribution or netstrata."""
    package = module_name.partition(".")[0]
    if package in OWN_PACKAGES:
        return True
    if package in sys.modules:
        spec = getattr(sys.modules[package], "__spec__", None)
    else:
        spec = importlib.util.find_spec(package) if package else None
    if spec is None or package == "__main__":
        return False
    origin = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    return (
        origin in ("built-in", "frozen")
        or origin.startswith(_STDLIB_DIRECTORY)
        or not {"site-packages", "dist-packages"}.isdisjoint(Path(origin).parts)
    )


def normalize_code(code: CodeType) -> list[Any]:
    """Return the signature and instructions of `code`, without line numbers or docstring."""
    parameter_count = code.co_argcount + code.co_kwonlyargcount
    parts: list[Any] = [code.co_argcount, *code.co_varnames[:parameter_count]]
    parts += code.co_names, code.co_exceptiontable
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_NAME" and instruction.argval == "__firstlineno__":
            parts.pop()  # A class body stores its line number as a constant.
        is_constant = instruction.opcode in dis.hasconst
        parts += instruction.opname, instruction.argval if is_constant else instruction.arg
    return parts


def find_references(function: FunctionType, is_user_module: Callable[[str], bool]) -> list[Any]:
    """Find the variables and modules that a function refers to.

    Args:
        function: The function to analyze. Imports of user modules in its body are executed.
        is_user_module: Whether a module name belongs to the user's code.

    Returns:
        `Variable`s. A user module that is used only as `module.name` is replaced by the
        variables so named, so that its other contents do not count.
    """
    instructions = list(_iterate_instructions(function.__code__))
    global_names = [i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    attribute_names = [i.argval for i in instructions if i.opname == "LOAD_ATTR"]
    escaping_names = _find_escaping_names(instructions)
    escaping_names.add("import_module")
    lookup_names = _find_lookup_names(instructions)
    if not {"globals", "eval"}.isdisjoint(global_names):
        global_names += list_public_names(function.__globals__)
    variables = [Variable(function.__globals__, name) for name in dict.fromkeys(global_names)]
    variables += map(Variable, function.__closure__ or (), function.__code__.co_freevars)
    pending = [(variable.name, variable) for variable in variables]
    pending += _find_imports(function, instructions, is_user_module)
    references = []
    expanded_modules = set()
    for bound_name, variable in pending:
        module = next(iter(variable.get_values()), None)
        if variable.name in ("__file__", "__name__"):
            continue
        if (
            not isinstance(module, ModuleType)
            or not is_user_module(module.__name__)
            or bound_name in escaping_names
            or "__dict__" in attribute_names
        ):
            references.append(variable._replace(is_lookup_only=bound_name in lookup_names))
        elif module not in expanded_modules:
            expanded_modules.add(module)
            names = dict.fromkeys([*attribute_names, "__getattr__"])
            pending += [(name, Variable(vars(module), name)) for name in names]
    return references


def list_public_names(namespace: dict[str, Any]) -> list[str]:
    """Return the sorted names in `namespace`, without those that start with two underscores."""
    return sorted(name for name in namespace if not name.startswith("__"))


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_instructions(constant)


def _find_escaping_names(instructions: list[dis.Instruction]) -> set[str]:
    """Find the names that are loaded for anything but an immediate attribute access."""
    names = set()
    for instruction, successor in itertools.pairwise(instructions):
        loaded_name = instruction.argval
        if instruction.opname == "LOAD_FAST_LOAD_FAST":
            names.add(loaded_name[0])
        if instruction.opname.endswith("_LOAD_FAST"):
            loaded_name = loaded_name[1]
        elif instruction.opname not in _NAME_LOADS | {"LOAD_FAST"}:
            continue
        if successor.opname != "LOAD_ATTR":
            names.add(loaded_name)
    return names


def _find_lookup_names(instructions: list[dis.Instruction]) -> set[str]:
    """Find the names whose every use is a lookup, so that the order of their keys is irrelevant."""
    lookup_names: set[str] = set()
    other_names: set[str] = set()
    for index, instruction in enumerate(instructions):
        if instruction.opname in _NAME_LOADS:
            is_lookup = _is_lookup(instructions[index + 1 :])
            (lookup_names if is_lookup else other_names).add(instruction.argval)
    return lookup_names - other_names


def _is_lookup(successors: list[dis.Instruction]) -> bool:
    """Return whether the instruction that consumes the top of the stack is a lookup in it."""
    first = successors[0]
    if first.opname == "CONTAINS_OP" or (first.opname, first.argval) == ("LOAD_ATTR", "get"):
        return True
    if first.opname == "LOAD_ATTR":
        return False
    depth = 0
    for instruction in successors:
        depth += dis.stack_effect(instruction.opcode, instruction.arg)
        if depth <= 0:
            return depth == 0 and instruction.opname == "BINARY_SUBSCR"
    return False


def _find_imports(
    function: FunctionType,
    instructions: list[dis.Instruction],
    is_user_module: Callable[[str], bool],
) -> Iterator[tuple[str, Variable]]:
    """Yield the local name and the source of each user object that an import statement binds."""
    for index, instruction in enumerate(instructions):
        if instruction.opname in _NAME_LOADS and instruction.argval == "import_module":
            name = next(i for i in instructions[index + 1 :] if i.opname != "PUSH_NULL")
            if name.opname == "LOAD_CONST" and is_user_module(str(name.argval)):
                with suppress(ImportError, TypeError):
                    importlib.import_module(name.argval)
                    yield "import_module", Variable(sys.modules, name.argval)
        if instruction.opname != "IMPORT_NAME":
            continue
        level, from_names = (i.argval for i in instructions[index - 2 : index])
        if not level and not is_user_module(instruction.argval):
            continue
        try:
            module = __import__(instruction.argval, function.__globals__, {}, from_names, level)
        except ImportError:  # The function handles this itself, or fails when it is called.
            continue
        stores = (i.argval for i in instructions[index:] if i.opname.startswith("STORE_"))
        bound_names = (name if isinstance(name, str) else name[0] for name in stores)
        if from_names:
            sources = [Variable(vars(module), name) for name in from_names]
        else:
            is_aliased = instructions[index + 1].opname == "IMPORT_FROM"
            module_name = instruction.argval if is_aliased else module.__name__
            sources = [Variable(sys.modules, module_name)]
        yield from zip(bound_names, sources, strict=False)
