"""The capacity options of each duplex link, with their prices.

An option is a bundle of modules, or the existing capacity. A design is an array that holds one
option index per duplex link. In a study that has bundles, an option's modules are of one speed, and
become the link's members. Otherwise they form one link of their total speed.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb

import numpy as np
import pandas as pd

from netstrata.common import units
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.errors import InputError
from netstrata.common.text import quote_value
from netstrata.common.units import format_rate
from netstrata.design.edits import append_assumption, with_capacities
from netstrata.io.schema import NUMERIC_FIELDS, NumericField
from netstrata.network.geography import FIBER_DELAY_PER_KM
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import Study
from netstrata.network.topology import index_duplex_links, list_duplex_link_names

type Modules = Mapping[float | str, float | str] | Sequence[tuple[float | str, float | str]]

KEEP_OPTION_NAME = "kept"
MAX_BUNDLE_COUNT = 500
_PRICE_FIELD = NumericField(units.DIMENSIONLESS)
_PRICE_PER_KM_PATTERN = re.compile(r"(?:(.+?)\s*\+)?\s*([^+]+?)\s*/\s*km\s*")


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The options: the existing capacity if it may be kept, then bundles by ascending capacity.

    Attributes:
        study: The study to size.
        duplex_index: Duplex link of each directed link.
        names: Name of each option.
        capacity: Capacity by option and directed link, in bit/s.
        members: Member count by option and directed link.
        price: Price by option and duplex link.
        is_feasible: Whether the option carries the traffic, by option and duplex link.
        flow: Traffic in the busier direction of each duplex link, in bit/s.
    """

    study: Study
    duplex_index: IntArray
    names: list[str]
    capacity: FloatArray
    members: IntArray
    price: FloatArray
    is_feasible: BoolArray
    flow: FloatArray

    @property
    def largest_design(self) -> IntArray:
        """The design with the highest feasible capacity on every link."""
        return self.select_cheapest_design(np.full(len(self.flow), np.inf))

    def get_capacities(self, design: IntArray) -> FloatArray:
        """Return the capacity of each directed link in `design`, in bit/s."""
        return self.capacity[design[self.duplex_index], np.arange(len(self.duplex_index))]

    def get_prices(self, design: IntArray) -> FloatArray:
        """Return the price of each duplex link in `design`."""
        return self.price[design, np.arange(len(design))]

    def build_study(self, design: IntArray) -> Study:
        """Return the study with the capacities of `design`."""
        members = self.members[design[self.duplex_index], np.arange(len(self.duplex_index))]
        sized = with_capacities(self.study, self.get_capacities(design), members)
        return append_assumption(sized, "Every link's capacity was chosen by sizing.")

    def select_cheapest_design(self, min_capacity: FloatArray) -> IntArray:
        """Select each link's cheapest option with `min_capacity` bit/s, or else its largest."""
        capacity = self._compute_duplex_capacity()
        min_capacity = np.minimum(min_capacity, (capacity * self.is_feasible).max(axis=0))
        price = np.where(self.is_feasible & (capacity >= min_capacity), self.price, np.inf)
        return len(price) - 1 - price[::-1].argmin(axis=0)  # A tie goes to the larger option.

    def list_uniform_designs(self) -> list[IntArray]:
        """List the feasible designs that give all links the same bundle, by ascending capacity."""
        options = [index for index, name in enumerate(self.names) if name != KEEP_OPTION_NAME]
        designs = (np.where(self.is_feasible[option], option, 0) for option in options)
        links = np.arange(len(self.flow))
        return [design for design in designs if self.is_feasible[design, links].all()]

    def compute_square_root_assignment(self) -> tuple[FloatArray, FloatArray]:
        """Compute Kleinrock's capacity assignment, `flow + multiplier * spare`.

        Returns:
            The ascending multipliers at which a link's rounded capacity changes, and `spare`: the
            square root of each link's flow over its price per bit/s.
        """
        capacity = self._compute_duplex_capacity()
        unit_price = (self.price / capacity)[np.array(self.names) != KEEP_OPTION_NAME].mean(axis=0)
        spare = np.sqrt(self.flow / np.maximum(unit_price, 1e-9 * unit_price.max() or 1))
        is_loaded = spare > 0
        multipliers = (capacity - self.flow)[:, is_loaded] / spare[is_loaded]
        return np.unique(multipliers[self.is_feasible[:, is_loaded]]) * (1 - 1e-9), spare

    def _compute_duplex_capacity(self) -> FloatArray:
        """Compute the capacity of the slower direction, by option and duplex link."""
        capacity = np.full(self.price.shape[::-1], np.inf)
        np.minimum.at(capacity, self.duplex_index, self.capacity.T)
        return capacity.T


def build_catalogue(
    network: RoutedNetwork, modules: Modules, per_link: int, keep: bool, max_loads: FloatArray
) -> Catalogue:
    """Build the options of every duplex link.

    Args:
        network: The routed study.
        modules: Capacity, in bit/s, and price of each module.
        per_link: Maximum number of modules in a bundle.
        keep: Whether a link may keep its capacity at no cost. It then gets no lower one.
        max_loads: Highest feasible load of each element.
    """
    study = network.study
    links = study.links
    duplex_index = index_duplex_links(links)
    rate = network.loads[: network.link_count] * links.capacity

    def maximize_over_directions(values: FloatArray) -> FloatArray:
        maxima = pd.DataFrame(values).groupby(duplex_index).max()
        return maxima.to_numpy().reshape(-1, *values.shape[1:])

    has_bundles = bool((links.members > 1).any())
    names, bundles, sizes = _enumerate_bundles(_parse_modules(modules), per_link, has_bundles)
    members = np.repeat((sizes if has_bundles else np.ones_like(sizes))[:, None], len(rate), axis=1)
    capacity = np.repeat(bundles[:, :1], len(duplex_index), axis=1)
    delay = maximize_over_directions(links.delay)
    price = bundles[:, 1:2] + bundles[:, 2:] * delay / FIBER_DELAY_PER_KM
    if keep:
        names = [KEEP_OPTION_NAME, *names]
        capacity = np.vstack([links.capacity, capacity])
        members = np.vstack([links.members, members])
        price = np.vstack([np.zeros(price.shape[1]), price])
    is_too_slow = (rate > capacity * max_loads[: len(rate)]) | (keep & (capacity < links.capacity))
    is_feasible = ~maximize_over_directions(is_too_slow.T).T
    flow = maximize_over_directions(rate)
    if not is_feasible.any(axis=0).all():
        link = int((flow * ~is_feasible.any(axis=0)).argmax())
        raise InputError(
            f"{list_duplex_link_names(study)[link]} carries {format_rate(flow[link])}, which "
            f"overloads {names[-1]}. Add a larger module, or raise `per_link`."
        )
    return Catalogue(study, duplex_index, names, capacity, members, price, is_feasible, flow)


def _parse_modules(modules: Modules) -> FloatArray:
    """Return a row of capacity, fixed price and price per km for each module."""
    pairs = list(modules.items()) if isinstance(modules, Mapping) else modules
    is_list = isinstance(pairs, list | tuple) and pairs
    if not (is_list and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs)):
        raise InputError(
            f"`modules` is {quote_value(modules)}. Give each module a capacity and a price, as in "
            "{'10 Gb/s': 4, '40 Gb/s': 9}."
        )
    rows = []
    for capacity, price in pairs:
        match = _PRICE_PER_KM_PATTERN.fullmatch(price) if isinstance(price, str) else None
        terms = match.groups("0") if match else (price, 0)
        rate = NUMERIC_FIELDS["capacity"].parse_value(capacity, "The module's capacity")
        context = f"The price of module {capacity}:"
        rows.append([rate, *(_PRICE_FIELD.parse_value(term, context) for term in terms)])
    return np.array(rows)


def _enumerate_bundles(
    modules: FloatArray, per_link: int, requires_one_speed: bool
) -> tuple[list[str], FloatArray, IntArray]:
    """Return the Pareto-optimal bundles' names, summed rows and sizes, by ascending capacity."""
    if (bundle_count := comb(len(modules) + per_link, per_link) - 1) > MAX_BUNDLE_COUNT:
        raise InputError(
            f"The modules make {bundle_count:,} combinations with `per_link={per_link}`, and the "
            f"limit is {MAX_BUNDLE_COUNT}. List fewer modules, or lower `per_link`."
        )
    bundles = [
        list(bundle)
        for size in range(1, per_link + 1)
        for bundle in combinations_with_replacement(np.argsort(-modules[:, 0]).tolist(), size)
        if not requires_one_speed or np.ptp(modules[list(bundle), 0]) == 0
    ]
    totals = np.array([modules[bundle].sum(axis=0) for bundle in bundles])
    frontier: list[int] = []
    for index in np.lexsort((totals[:, 2], totals[:, 1], -totals[:, 0])):
        if not (totals[frontier, 1:] <= totals[index, 1:]).all(axis=1).any():
            frontier.insert(0, index)

    def format_bundle(bundle: list[int]) -> str:
        return " + ".join(
            f"{count} x " * (count > 1) + format_rate(modules[module, 0])
            for module, count in Counter(bundle).items()
        )

    sizes = np.array([len(bundles[index]) for index in frontier])
    return [format_bundle(bundles[index]) for index in frontier], totals[frontier], sizes
