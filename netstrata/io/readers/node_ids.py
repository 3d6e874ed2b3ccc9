"""Node tables that have both an id and a name, as Gephi's do."""

from dataclasses import replace

from netstrata.common.text import quote_value
from netstrata.io.raw_study import RawStudy
from netstrata.io.readers.node_link import assign_unique_names
from netstrata.io.readers.tables.headers import normalize_cell


def resolve_node_ids(raw_study: RawStudy) -> RawStudy:
    """Replace the links' endpoints in `raw_study` by node names, if they are node ids."""
    nodes = raw_study.nodes
    links = raw_study.links
    if "id" not in nodes.titles or not len(links):
        return raw_study
    ids = nodes.cells["id"].map(normalize_cell)
    nodes = replace(nodes, cells=nodes.cells.drop(columns="id"))
    endpoints = links.cells.reindex(columns=["source", "target"]).map(normalize_cell)
    id_count, name_count = (
        endpoints.isin(set(keys)).to_numpy().sum()
        for keys in (ids, nodes.cells["name"].map(normalize_cell))
    )
    if id_count < name_count or not id_count:
        return replace(raw_study, nodes=nodes)
    if (is_duplicate := ids.duplicated().to_numpy()).any():
        row = int(is_duplicate.argmax())
        raise nodes.make_error(row, f"an earlier node has the id {quote_value(ids.iloc[row])}.")
    names, notes = assign_unique_names(ids.tolist(), nodes)
    endpoints = endpoints.map(lambda node: names.get(node, node))
    return replace(
        raw_study,
        nodes=replace(nodes, cells=nodes.cells.assign(name=list(names.values()))),
        links=replace(links, cells=links.cells.assign(**endpoints)),
        notes=raw_study.notes + notes,
        node_ids=tuple(ids),
    )
