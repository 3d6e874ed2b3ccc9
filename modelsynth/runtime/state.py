"""The state vector of a running model, and the invalidation of events that read it."""

from collections import defaultdict
from typing import Any

from modelsynth.errors import TwoWriters
from modelsynth.runtime.processes import TIME_SLOT, Element, Process
from modelsynth.values import Value


class State:
    """The state of a run.

    Attributes:
        values: The state vector: characteristics, gathered lists, `time` and `dt`.
        stale_processes: The processes whose events must be reevaluated, as an ordered set.
    """

    def __init__(
        self,
        characteristics: dict[str, Value],
        gathered_lists: list[tuple[int, ...]],
        processes: list[Process],
        time: float,
    ) -> None:
        self._names = list(characteristics)
        self.values: list[Any] = list(characteristics.values())
        self._list_members = dict(enumerate(gathered_lists, len(characteristics)))
        self.values += [tuple(self.values[slot] for slot in slots) for slots in gathered_lists]
        self.values += time, 0.0
        self.stale_processes = dict.fromkeys(processes)
        self._lists_by_member: dict[int, list[int]] = defaultdict(list)
        for list_slot, member_slots in self._list_members.items():
            for slot in member_slots:
                self._lists_by_member[slot].append(list_slot)
        self._observers: dict[int, dict[Process, None]] = defaultdict(dict)
        for process in processes:
            for element in process.elements.values():
                for slot in element.event_slots:
                    self._observers[slot][process] = None

    def commit_outputs(
        self, elements: list[Element], frames: list[list[Value]]
    ) -> dict[int, Value]:
        """Write the outputs in the `frames` of `elements`, and return the changes by slot."""
        values = self.values
        observers = self._observers
        written_slots = set()
        changes = {}
        for element_index, element in enumerate(elements):
            for output_index, slot in enumerate(element.output_slots):
                if slot in written_slots:
                    raise self._make_conflict_error(slot, elements)
                written_slots.add(slot)
                value = frames[element_index][output_index]
                if value != values[slot] or type(value) is not type(values[slot]):
                    changes[slot] = values[slot] = value
                    if slot in observers:
                        self.stale_processes.update(observers[slot])
        if self._list_members:
            self._update_lists(changes)
        return changes

    def _update_lists(self, changes: dict[int, Value]) -> None:
        list_slots = (slot for member in changes for slot in self._lists_by_member.get(member, ()))
        for slot in dict.fromkeys(list_slots):
            self.values[slot] = tuple(map(self.values.__getitem__, self._list_members[slot]))
            self.stale_processes.update(self._observers.get(slot, {}))

    def _make_conflict_error(self, slot: int, elements: list[Element]) -> TwoWriters:
        first, second, *_ = (element for element in elements if slot in element.output_slots)
        return TwoWriters(
            f"write conflict: at time {self.values[TIME_SLOT]:.12g}, {first} and {second} both "
            f"write {self._names[slot]}. Give each its own state, and combine them in one element."
        )
