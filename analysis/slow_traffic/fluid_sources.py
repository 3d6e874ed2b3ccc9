"""Sample paths of the slow and rare traffic, as input to the fluid network.

Periods and sizes are stratified samples, and the number of rare events is fixed at its mean. So
the first two moments of the input are almost exact, and only the overlaps of events are random.
"""

from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import NETWORK_BATCH_COUNT
from netstrata.analysis.slow_traffic.decomposition import TrafficDecomposition
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.network.routes import Routes
from netstrata.network.study import SizeDistribution

# A long burst arrives at this multiple of the speed of its first element.
BURST_SPEED_FACTOR = 1000
_PERIODS_PER_PHASE = 64  # a periodic source draws a new phase after this many messages


class RateFunction(NamedTuple):
    """A piecewise-constant rate: `rates[i]` messages/s from `times[i]`, which start at 0."""

    times: FloatArray
    rates: FloatArray

    @classmethod
    def from_constant(cls, rate: float) -> "RateFunction":
        """Create the function of a constant `rate`, in messages/s."""
        return cls(np.zeros(1), np.array([rate]))

    def evaluate_at(self, times: FloatArray) -> FloatArray:
        """Return the rate at each of `times`, in seconds."""
        return self.rates[np.searchsorted(self.times, times, side="right") - 1]


class MessageSequence(NamedTuple):
    """Whole messages: their arrival times in seconds, sizes in bytes, and indices at the source."""

    times: FloatArray
    sizes: FloatArray
    indices: IntArray


class Flow(NamedTuple):
    """The traffic that `demand` emits on the route with these `ingresses`."""

    demand: int
    ingresses: IntArray
    emission: RateFunction | MessageSequence


def compute_event_rates(traffic: TrafficDecomposition) -> FloatArray:
    """Compute each demand's on-periods, long bursts and rare messages per second."""
    burst_length = np.where(traffic.burst_length > 0, traffic.burst_length, np.inf)
    cycle_rate = 1 / (traffic.mean_on + traffic.mean_off)
    return cycle_rate + traffic.mean_rate / burst_length + traffic.rare_rate


def list_route_ingresses(routes: Routes) -> list[IntArray]:
    """List the ingresses of each of `routes`, in traversal order."""
    return np.split(routes.incidence.indices, routes.incidence.indptr[1:-1])


def generate_flows(
    traffic: TrafficDecomposition, routes: Routes, duration: float, rng: np.random.Generator
) -> list[Flow]:
    """Generate `duration` seconds of `traffic` on `routes`, which are sorted by demand."""
    study = traffic.original.study
    service_times = traffic.common.ingress_service_times
    emissions: dict[int, RateFunction] = {}
    flows = []
    for demand, probability, ingresses in zip(
        routes.demand.tolist(), routes.probability, list_route_ingresses(routes), strict=True
    ):
        if traffic.mean_rate[demand]:
            if demand not in emissions:
                peak_rate = BURST_SPEED_FACTOR / service_times[ingresses[0]]
                emissions[demand] = _generate_rates(traffic, demand, peak_rate, duration, rng)
            times, rates = emissions[demand]
            flows.append(Flow(demand, ingresses, RateFunction(times, probability * rates)))
        if rate := probability * traffic.rare_rate[demand]:
            traffic_index = study.demands.traffic[demand]
            is_periodic = study.traffic[traffic_index].arrivals.kind == "periodic"
            if is_periodic and probability == 1 and not traffic.mean_rate[demand]:
                times = _generate_periodic_times(rate, duration, rng)
            else:
                times = _generate_poisson_times(rate, duration, rng)
            sizes = _draw_sizes(traffic.rare_sizes[traffic_index], len(times), rng)
            messages = MessageSequence(times, sizes, np.arange(len(times)))
            flows.append(Flow(demand, ingresses, messages))
    return flows


def _generate_rates(
    traffic: TrafficDecomposition,
    demand: int,
    burst_rate: float,
    duration: float,
    rng: np.random.Generator,
) -> RateFunction:
    if length := traffic.burst_length[demand]:
        starts = _generate_poisson_times(traffic.mean_rate[demand] / length, duration, rng)
        lengths = np.ceil(np.log(_draw_stratified(len(starts), rng)) / np.log1p(-1 / length))
        times = np.concatenate([[0.0], starts, starts + lengths / burst_rate])
        steps = np.repeat([0, 1, -1], [1, len(starts), len(starts)])
        order = np.argsort(times, kind="stable")
        return RateFunction(times[order], burst_rate * np.cumsum(steps[order]))
    if not traffic.is_slow[demand]:
        return RateFunction.from_constant(traffic.mean_rate[demand])
    means = np.array([traffic.mean_on[demand], traffic.mean_off[demand]])
    rates = np.array([traffic.on_rate[demand], 0])
    if rng.random() >= traffic.on_probability[demand]:
        means = means[::-1]
        rates = rates[::-1]
    count = int(np.ceil(duration / means.sum()))
    periods: FloatArray = np.zeros(1)
    while periods.sum() < duration:
        uniforms = np.column_stack([_draw_stratified(count, rng) for _ in means])
        periods = np.append(periods, -np.log(uniforms) * means)
    times = np.cumsum(periods)
    times = times[times < duration]
    return RateFunction(times, np.resize(rates, len(times)))


def _draw_stratified(count: int, rng: np.random.Generator) -> FloatArray:
    """Draw `count` uniforms in (0, 1], stratified within each batch of the run."""
    strata = -(-count // NETWORK_BATCH_COUNT)
    indices = rng.permuted(np.tile(np.arange(strata), (NETWORK_BATCH_COUNT, 1)), axis=1)
    return (1 - (indices + rng.random(indices.shape)) / strata).ravel()[:count]


def _generate_poisson_times(rate: float, duration: float, rng: np.random.Generator) -> FloatArray:
    expected_count = rate * duration
    positions = np.arange(rng.random(), expected_count) / expected_count
    batches = np.floor(positions * NETWORK_BATCH_COUNT)
    return np.sort(batches + rng.random(len(batches))) * (duration / NETWORK_BATCH_COUNT)


def _generate_periodic_times(rate: float, duration: float, rng: np.random.Generator) -> FloatArray:
    periods = np.arange(int(np.ceil(rate * duration)))
    phases = rng.random(len(periods) // _PERIODS_PER_PHASE + 1)
    times = (periods + phases[periods // _PERIODS_PER_PHASE]) / rate
    return times[times < duration]


def _draw_sizes(sizes: SizeDistribution, count: int, rng: np.random.Generator) -> FloatArray:
    uniforms = _draw_stratified(count, rng)
    if sizes.kind == "exponential":
        return -sizes.bytes[0] * np.log(uniforms)
    return np.array(sizes.bytes)[np.searchsorted(np.cumsum(sizes.weights)[:-1], uniforms)]
