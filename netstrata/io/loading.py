"""Loading a study: read the source, validate it, and apply defaults."""

from collections.abc import Mapping, Sequence

from netstrata.io.assembly.study import LoadOptions, assemble_study
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.dispatch import read_network
from netstrata.network.study import Study


def load(
    source: object,
    *,
    nodes: object = None,
    demands: object = None,
    capacity: float | str | None = None,
    delay: float | str | None = None,
    buffer: int | str | None = None,
    routing: str | None = None,
    load: float | str | None = None,
    both_ways: bool = False,
    size: str | dict[str, object] | None = None,
    column: Mapping[str, str | None] | Sequence[str] | None = None,
    rate_unit: str | None = None,
    delay_unit: str | None = None,
    length_unit: str | None = None,
    direction: str | None = None,
    encoding: str | None = None,
) -> Study:
    """Read a study. Invalid input raises `InputError`; an overloaded network is valid.

    By default, every option leaves the source as it is.

    Args:
        source: A JSON or TOML study file, or a dict of the same shape; a table of links (CSV,
            TSV, xlsx or a DataFrame); an SNDlib, GraphML, GML, node-link JSON, REPETITA or pyNTM
            file; a topohub name such as "sndlib/germany50"; or a networkx graph.
        nodes: A table of nodes, for a source that lists none.
        demands: Replaces the source's demands: "gravity", "uniform", a list of records, a table,
            or another file with demands.
        capacity: For links that have none, in bit/s or as text such as "10 Gb/s" or "2x10G".
        delay: For links that have none, in seconds or as text such as "2 ms". Otherwise it
            follows from their length.
        buffer: For links that have none: a number of packets, or text such as "512 kB" or "10 ms".
        routing: "shortest" or "ecmp", replacing the source's. The default is "shortest".
        load: Scale the demands to this utilization of the busiest element, as a fraction that may
            exceed 1. With no capacity known, keep the demands and choose one for all links.
        both_ways: Add the reverse of each listed demand (default False).
        size: For traffic classes that have none: "imix" (the default), "fixed:1000" or
            "exponential:1000", in bytes.
        column: The title of the column or graph attribute that gives a field, as
            `{"weight": "TE metric"}` or `"weight=TE metric"`, or a list of such texts. An empty
            title says that there is none.
        rate_unit: The unit of capacities and rates that name none, such as "Mb/s". Like the next
            two, it does not apply to the records of a study file.
        delay_unit: The unit of delays that name none, such as "ms".
        length_unit: The unit of lengths that name none, such as "m".
        direction: "one-way" or "two-way", for links that have no direction of their own.
        encoding: The encoding of text files, such as "cp1250". Otherwise UTF-8, UTF-16 or
            Windows-1252 is detected.
    """
    options = LoadOptions(
        demands, capacity, delay, buffer, routing, load, both_ways, size, direction
    )
    context = ReadContext(
        column, encoding, rate_unit=rate_unit, delay_unit=delay_unit, length_unit=length_unit
    )
    return assemble_study(read_network(source, nodes, context), options, context)
