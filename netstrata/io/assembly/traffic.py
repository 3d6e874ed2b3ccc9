"""Traffic classes: message sizes, arrival processes, priorities and deadlines."""

from collections.abc import Collection, Mapping
from typing import Any

from netstrata.common.errors import InputError
from netstrata.common.text import quote_value
from netstrata.io import schema
from netstrata.io.raw_study import RawValue
from netstrata.io.schema import NUMERIC_FIELDS, RecordSchema
from netstrata.network.components import ARRIVAL_MODELS
from netstrata.network.study import IMIX, ArrivalProcess, SizeDistribution, TrafficClass

DEFAULT_CLASS_NAME = "default"


def build_traffic(
    entries: dict[str, RawValue],
    used_names: Collection[str],
    default_size: SizeDistribution | None,
    notes: list[str],
) -> tuple[TrafficClass, ...]:
    """Build the traffic classes that the demands use, and validate the others.

    Args:
        entries: The record of each class, by name.
        used_names: The classes to return, in order.
        default_size: For classes with no size; None means IMIX.
        notes: Assumptions are appended here.
    """
    classes = {}
    unsized_names = []
    for name, (value, location) in (
        {DEFAULT_CLASS_NAME: RawValue({}, DEFAULT_CLASS_NAME)} | entries
    ).items():
        record = _require_record(value, location)
        schema.TRAFFIC.check_keys(record, location)
        priority = _read_priority(record.get("priority", 0), f"{location}.priority")
        deadline = record.get("deadline")
        if deadline is not None:
            deadline = NUMERIC_FIELDS["deadline"].parse_value(deadline, f"{location}.deadline")
        size = default_size or IMIX
        if "size" in record:
            size = read_sizes(record["size"], f"{location}.size")
        elif name in used_names:
            unsized_names.append(name)
        arrivals = _read_arrivals(record.get("arrivals", "poisson"), f"{location}.arrivals")
        classes[name] = TrafficClass(name, size, arrivals, priority, deadline)

    if unsized_names:
        scope = f" of traffic class {_format_names(unsized_names)}" if len(used_names) > 1 else ""
        notes.append(f"Packet sizes{scope} are {_describe_sizes(default_size or IMIX)}.")
    elif default_size:
        notes.append("The size option is not used: every traffic class has a size.")
    if unused_names := [name for name in entries if name not in used_names]:
        notes.append(f"No demand uses traffic class {_format_names(unused_names)}.")
    return tuple(classes[name] for name in used_names)


def read_sizes(value: object, location: str) -> SizeDistribution:
    """Parse `value`, a record or text such as "fixed:1000". An error begins with `location`."""
    if isinstance(value, str):
        kind, colon, size = value.partition(":")
        if kind.strip() in ("fixed", "exponential") and not colon:
            raise InputError(f"{location}: {value!r} needs a size in bytes, as in '{value}:1000'.")
        value = {"kind": kind.strip()} | ({"bytes": size} if colon else {})
    record = _read_tagged_record(value, schema.SIZE_KINDS, location)
    if record["kind"] == "imix":
        return IMIX
    if record["kind"] != "table":
        mean_size = NUMERIC_FIELDS["bytes"].parse_value(record["bytes"], f"{location}: bytes")
        return SizeDistribution(record["kind"], (mean_size,))
    sizes, weights = (
        schema.read_list(record[key], key, f"{location}: {key}") for key in ("bytes", "weights")
    )
    if len(sizes) != len(weights):
        raise InputError(
            f"{location}: bytes has {len(sizes)} entries and weights {len(weights)}. "
            "Give one weight per size."
        )
    if not (total := sum(weights)):
        raise InputError(f"{location}: no size has any weight. Make one weight more than 0.")
    return SizeDistribution("table", sizes, tuple(weight / total for weight in weights))


def _read_arrivals(value: object, location: str) -> ArrivalProcess:
    value = {"kind": value} if isinstance(value, str) else value
    schemas = {
        model.name: RecordSchema(("kind", *model.parameters)) for model in ARRIVAL_MODELS.components
    }
    record = _read_tagged_record(value, schemas, location)
    fields = ARRIVAL_MODELS.get_component(record["kind"]).parameters
    parameters = {key: fields[key].parse_value(record[key], f"{location}: {key}") for key in fields}
    return ArrivalProcess(record["kind"], **parameters)


def _read_priority(value: object, location: str) -> int:
    if not (priority := NUMERIC_FIELDS["priority"].parse_value(value, location)).is_integer():
        raise InputError(
            f"{location} {quote_value(value)} is not a whole number. Use 0, 1, 2 and so on."
        )
    return int(priority)


def _require_record(value: object, location: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(
            f"{location} must be a record with named fields, not {quote_value(value)}."
        )
    return dict(value)


def _read_tagged_record(
    value: object, schemas: dict[str, RecordSchema], location: str
) -> dict[str, Any]:
    record = _require_record(value, location)
    if "kind" not in record:
        raise InputError(f"{location}: 'kind' is missing. Add one of: {', '.join(schemas)}.")
    record["kind"] = schema.read_choice(record["kind"], schemas, f"{location}: kind")
    schemas[record["kind"]].check_keys(record, location)
    return record


def _format_names(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _describe_sizes(sizes: SizeDistribution) -> str:
    if sizes == IMIX:
        return "imix: 40, 576 and 1500 bytes at 7:4:1"
    phrases = {
        "fixed": "fixed at",
        "exponential": "exponential with a mean of",
        "table": "from a table with a mean of",
    }
    return f"{phrases[sizes.kind]} {sizes.compute_moment(1):g} bytes"
