"""Serialization of a flat model to database tables, and its comparison with a stored model."""

import json
import sqlite3
from typing import Any

from modelsynth.errors import ModelError
from modelsynth.language.flat_model import FlatModel
from modelsynth.language.syntax import Assignment, Definition, Expression
from modelsynth.storage.database import Database, create_schema, encode_value
from modelsynth.tolerance import DEFAULT_TOLERANCE, Tolerance

type Rows = list[tuple[Any, ...]]


def select_tolerance(model: FlatModel, database: Database) -> Tolerance:
    """Return the explicit tolerance of `model`, else that of `database`, else the default."""
    if model.tolerance is not None:
        return Tolerance(absolute=model.tolerance)
    if database.is_new:
        return DEFAULT_TOLERANCE
    with database.open_transaction() as connection:
        settings = dict(connection.execute("SELECT * FROM settings"))
    return Tolerance(settings.get("tolerance", 0.0), settings.get("relative_tolerance", 0.0))


def write_model(model: FlatModel, tolerance: Tolerance, database: Database) -> None:
    """Write `model`, `tolerance` and step 0 to a new `database`."""
    tables = _build_tables(model, tolerance)
    tables |= {"steps": [(0, 0.0, "initial")], "changes": _build_initial_rows(model)}
    # With one transaction, a killed run leaves either a complete model or an empty file.
    with database.open_transaction() as connection:
        create_schema(connection)
        for table, rows in tables.items():
            if rows:
                placeholders = ", ".join("?" * len(rows[0]))
                connection.executemany(f"INSERT INTO {table} VALUES ({placeholders})", rows)


def verify_model(model: FlatModel, tolerance: Tolerance, database: Database) -> None:
    """Raise `ModelError`, and leave `database` unchanged, unless it has `model` and `tolerance`."""
    tables = _build_tables(model, tolerance)
    with database.open_transaction() as connection:
        # Legacy fingerprints cover fewer dependencies, so those that match are replaced.
        stored_fingerprints = dict(connection.execute("SELECT * FROM methods"))
        for name, fingerprint in tables["methods"]:
            if (
                stored_fingerprints.get(name)
                == model.registry.used_methods[name].legacy_fingerprint
            ):
                connection.execute("REPLACE INTO methods VALUES (?, ?)", (name, fingerprint))
        if difference := _find_difference(connection, tables, model):
            raise ModelError(
                f"{database.name} holds a run of another model: it differs in {difference}. "
                "Give a new database, or delete this one to restart from time 0."
            )


def _find_difference(
    connection: sqlite3.Connection, tables: dict[str, Rows], model: FlatModel
) -> str | None:
    for table, rows in tables.items():
        if mismatches := set(rows) ^ set(connection.execute(f"SELECT * FROM {table}")):
            key = min(row[0] for row in mismatches)
            return f"its {table} ({key})" if isinstance(key, str) else f"its {table}"
    cursor = connection.execute("SELECT * FROM changes WHERE step = 0 ORDER BY characteristic")
    for name, row, stored_row in zip(
        model.initial, _build_initial_rows(model), cursor, strict=False
    ):
        if repr(row) != repr(stored_row):  # As seeds, 1 and 1.0 differ.
            return f"the initial value of {name}"
    return None


def _build_initial_rows(model: FlatModel) -> Rows:
    return [(0, slot, encode_value(value)) for slot, value in enumerate(model.initial.values())]


def _build_tables(model: FlatModel, tolerance: Tolerance) -> dict[str, Rows]:
    instances = [instance for instance in model.instances if instance.definition.processes]
    components = {str(instance.definition.name): instance.definition for instance in instances}
    methods = model.registry.used_methods
    settings: Rows = [
        ("model", model.name),
        ("step", model.step),
        ("tolerance", tolerance.absolute),
    ]
    if tolerance.relative:
        settings.append(("relative_tolerance", tolerance.relative))
    return {
        "settings": settings,
        "components": [(name, _serialize_component(components[name])) for name in components],
        "methods": [(name, method.compute_fingerprint()) for name, method in methods.items()],
        "instances": [(i.prefix[:-1], str(i.definition.name)) for i in instances],
        "characteristics": list(enumerate(model.initial)),
        "processes": list(enumerate(model.processes)),
        "lists": list(enumerate(map(json.dumps, model.gathered_lists), len(model.initial))),
        "wires": [
            (i.prefix + name, i.slots[name]) for i in instances for name in i.definition.inputs
        ],
    }


def _serialize_component(definition: Definition) -> str:
    processes = {
        process.name: {
            "elements": [
                [name, "fast" if is_fast else "slow", list(map(_encode_assignment, assignments))]
                for name, is_fast, assignments in process.elements
            ],
            "switches": [[*head, _encode_expression(event)] for *head, event in process.switches],
        }
        for process in definition.processes
    }
    return json.dumps(processes)


def _encode_assignment(assignment: Assignment) -> list[Any]:
    keyword = "let" if assignment.is_local else "set"
    return [keyword, assignment.targets, _encode_expression(assignment.expression)]


def _encode_expression(expression: Expression) -> list[Any]:
    value = [] if expression.value is None else [expression.value]
    return [expression.operator, *value, *map(_encode_expression, expression.operands)]
