"""The options of `compare` that edit a study."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any

import click

import netstrata
from netstrata.cli.options import group_options

if TYPE_CHECKING:
    from netstrata.network.study import Study


@dataclass(frozen=True)
class StudyEdits:
    """The values of the edit options, as typed."""

    scale: str | None = None
    add_link: Sequence[tuple[str, str, str]] = ()
    set_capacity: Sequence[tuple[str, str, str]] = ()
    add_demand: Sequence[tuple[str, str, str]] = ()
    remove_link: Sequence[tuple[str, str]] = ()
    remove_node: Sequence[str] = ()

    @property
    def is_empty(self) -> bool:
        """Whether no edit is given."""
        return not any(astuple(self))

    def apply_to(self, study: "Study") -> "Study":
        """Return `study` with the edits, in the order of the fields."""
        if self.scale:
            study = netstrata.scale_demands(study, self.scale)
        for source, target, text in self.add_link:
            capacity, delay, weight = _split_fields(text, 3)
            study = netstrata.add_link(study, source, target, capacity, delay=delay, weight=weight)
        for source, target, text in self.set_capacity:
            if text.startswith("x"):
                study = netstrata.set_capacity(study, source, target, factor=text[1:])
            else:
                study = netstrata.set_capacity(study, source, target, text)
        for source, target, text in self.add_demand:
            rate, traffic = _split_fields(text, 2)
            study = netstrata.add_demand(study, source, target, rate, traffic=traffic)
        for source, target in self.remove_link:
            study = netstrata.remove_link(study, source, target)
        for name in self.remove_node:
            study = netstrata.remove_node(study, name)
        return study


def _split_fields(text: str, count: int) -> list[Any]:
    """Split `text` at colons into `count` fields, with None for an omitted one."""
    fields = [field.strip() or None for field in text.split(":", count - 1)]
    return fields + [None] * (count - len(fields))


EDITS = group_options(
    "edits",
    StudyEdits,
    click.option("--scale", metavar="FACTOR", help="Edit: multiply all demands."),
    *(
        click.option(flag, nargs=len(metavar.split()), multiple=True, metavar=metavar, help=text)
        for flag, metavar, text in (
            ("--set-capacity", "A B RATE", "Edit: a link's capacity, or a factor as in x1.1."),
            ("--add-link", "A B RATE", "Edit: a new link. RATE may be followed by :DELAY:METRIC."),
            ("--add-demand", "A B RATE", "Edit: a new demand. RATE may be followed by :TRAFFIC."),
            ("--remove-link", "A B", "Edit: remove this link."),
            ("--remove-node", "NODE", "Edit: remove this node."),
        )
    ),
)
