"""The elements of a network, links and then nodes, as one table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.network.components import ADMISSION_POLICIES, SCHEDULERS
from netstrata.network.study import FIFO, Study


class Elements(NamedTuple):
    """One row per element.

    Attributes:
        seconds_per_byte: Transmission time per byte of one member of a link; 0 for a node.
        processing_time: Mean of a node's exponential service time, in seconds; 0 for a link.
        propagation: Propagation delay, in seconds.
        max_messages: As in `Buffers`.
        max_bytes: As in `Buffers`.
        overflow_policy: A code in `ADMISSION_POLICIES`.
        discipline: As in `Links`.
        queue_weights: As in `Links`.
        member_count: Number of stations. Each message joins one, chosen uniformly at random.
        loss_probability: Probability that a served message is lost.
        overhead_time: Transmission time of each message's framing bytes, in seconds.
    """

    seconds_per_byte: FloatArray
    processing_time: FloatArray
    propagation: FloatArray
    max_messages: FloatArray
    max_bytes: FloatArray
    overflow_policy: IntArray
    discipline: IntArray
    queue_weights: FloatArray
    member_count: IntArray
    loss_probability: FloatArray
    overhead_time: FloatArray

    @classmethod
    def from_study(cls, study: Study) -> "Elements":
        """Tabulate the links and nodes of `study`."""
        links = study.links
        node_count = len(study.nodes.name)
        seconds_per_byte = 8 * links.members / links.capacity
        link_elements = cls(
            seconds_per_byte,
            np.zeros(len(links.source)),
            links.delay,
            *links.buffers,
            links.discipline,
            links.queue_weights,
            links.members,
            links.loss,
            links.overhead * seconds_per_byte,
        )
        node_elements = cls(
            np.zeros(node_count),
            1 / study.nodes.service_rate,
            np.zeros(node_count),
            *study.nodes.buffers,
            np.full(node_count, FIFO),
            np.ones((node_count, len(study.traffic))),
            np.ones(node_count, int),
            np.zeros(node_count),
            np.zeros(node_count),
        )
        return cls.concatenate_tables([link_elements, node_elements])

    @classmethod
    def concatenate_tables(cls, tables: Sequence["Elements"]) -> "Elements":
        """Concatenate the rows of `tables`."""
        return cls(*map(np.concatenate, zip(*tables, strict=True)))

    def select_rows(self, rows: IntArray) -> "Elements":
        """Copy the elements whose indexes are `rows`."""
        return Elements(*(column[rows] for column in self))

    def list_station_elements(self) -> IntArray:
        """Return the element of each station: all first members, then the others by element."""
        rows = np.arange(len(self.member_count))
        return np.concatenate([rows, np.repeat(rows, self.member_count - 1)])

    def find_stations(self, element: IntArray | int, member: IntArray) -> IntArray:
        """Return the station index of the 0-based `member` of `element`."""
        extra_counts = self.member_count - 1
        offsets = len(extra_counts) + np.cumsum(extra_counts) - extra_counts
        return np.where(member == 0, element, offsets[element] + member - 1)

    @property
    def can_drop(self) -> BoolArray:
        """Whether each element has a finite buffer or random loss."""
        return self.has_finite_buffer | (self.loss_probability > 0)

    @property
    def has_finite_buffer(self) -> BoolArray:
        return np.isfinite(self.max_messages) | np.isfinite(self.max_bytes)

    @property
    def has_multiple_queues(self) -> BoolArray:
        """Whether each element's scheduler keeps a queue per priority."""
        return SCHEDULERS.get_flags("has_multiple_queues", self.discipline)

    @property
    def retry(self) -> BoolArray:
        """Whether a message that finds the buffer full is served again by the previous element."""
        return ADMISSION_POLICIES.get_flags("retries", self.overflow_policy)
