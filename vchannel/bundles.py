"""A bundle in a channel: one station per member, and a random split of the arrivals."""

import numpy as np

from netstrata.common.arrays import FloatArray, RecordArray
from netstrata.vchannel.processes import merge_batches
from netstrata.vchannel.stations import Station


class Bundle:
    """Has the interface of a `Station`, and sums the statistics of its members.

    Args:
        members: The station of each member.
        seed: Seed of the member selection.
    """

    def __init__(self, members: list[Station], seed: int) -> None:
        self._members = members
        self._generator = np.random.default_rng(seed)

    @property
    def tally(self) -> FloatArray:
        return np.add.reduce([member.tally for member in self._members])

    @property
    def lost_probe_counts(self) -> FloatArray:
        return np.add.reduce([member.lost_probe_counts for member in self._members])

    @property
    def message_hops(self) -> int:
        return sum(member.message_hops for member in self._members)

    def serve_messages(self, arrivals: RecordArray, end_time: float) -> RecordArray:
        """Serve each of `arrivals` at a uniformly random member, up to `end_time` (s) or beyond."""
        member_count = len(self._members)
        selected = self._generator.integers(member_count, size=len(arrivals), dtype=np.uint16)
        grouped = arrivals.take(np.argsort(selected, kind="stable"))
        batches = np.split(grouped, np.cumsum(np.bincount(selected, minlength=member_count))[:-1])
        pairs = zip(self._members, batches, strict=True)
        return merge_batches([member.serve_messages(batch, end_time) for member, batch in pairs])
