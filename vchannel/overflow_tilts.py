"""The exponential tilts under which a channel's queue overflows: its most likely overflow paths.

The main path has two phases, with the exponents of `queueing.queue_tails`. First the work builds
up (theta), and then the buffer fills while that work is served (phi). Lagrange multipliers keep the
tilted load within each upstream station's speed. Other tilts cover an overflow behind one large
message, and one by a backlog that an upstream queue releases. The sampler is unbiased for any
tilts: they determine only its variance.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from netstrata.analysis.queueing.effective_bandwidth import (
    MessageStreams,
    SizeTables,
    compute_exponential_cumulant,
    tabulate_on_off_periods,
)
from netstrata.analysis.queueing.queue_tails import get_service_guarantee
from netstrata.background.overflow_channel import NO_INGRESS, ROOT_STATION, OverflowChannel
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import divide_safely

# The range of an exponent, relative to 1 / (mean service time or mean occupancy of a message).
_MIN_EXPONENT = 1e-7
_INITIAL_EXPONENT = 0.05
_MAX_EXPONENT = 30.0
# Where upstream links are too slow to overload the root, theta is limited to this multiple.
_MAX_CONSTRAINED_RATIO = 3
_ROOT_TOLERANCE = 0.01
_LOAD_TOLERANCE = 0.01
_MAX_NEWTON_STEPS = 6
_DIFFERENCE_STEP = 1e-3
# Weaker versions of the second phase, for an overflow during the service of a long message.
_WEAK_FILL_SCALES = (0.75, 0.5)
_LARGE_MESSAGE_SCALE = 8  # the mean of a large message, relative to the nominal mean


class TiltPhase(NamedTuple):
    """One phase of a trial.

    Attributes:
        exponents: Per flow (columns), the exponents of its service time at each station, and in
            the last two rows those of its size and of its message count.
        duration: The mean time until the successor starts, in seconds; infinite without one.
        successor: The index of the next phase.
        can_start: Whether a trial can start with it.
    """

    exponents: FloatArray
    duration: float = math.inf
    successor: int = 0
    can_start: bool = True


class TiltedTraffic:
    """The cumulants of the traffic of `channel`, for arrays of `TiltPhase.exponents`.

    Attributes:
        sizes: The flows' size distributions.
        streams: Their arrival processes, before thinning.
        retention: The probability that a message of a flow's source belongs to the flow.
        is_on_route: By station and flow, whether the flow passes the station.
        has_random_service: By station, whether service times are independent of sizes.
    """

    def __init__(self, channel: OverflowChannel) -> None:
        self._stations = stations = channel.stations
        flows = channel.flows
        self.sizes = SizeTables.from_traffic(channel.traffic, flows["traffic"])
        rate = np.maximum(flows["rate"], flows["source_rate"])
        periods = (each[flows["traffic"]] for each in tabulate_on_off_periods(channel.traffic))
        self.streams = MessageStreams(
            rate, flows["mean_batch_position"], flows["source_rate"], *periods
        )
        self.retention = divide_safely(flows["rate"], rate)
        self.is_on_route = flows["station"] == np.arange(len(channel.loads))[:, None]
        for station in range(len(channel.loads) - 1, ROOT_STATION, -1):
            continues = self.is_on_route[station] & (flows["ingress"] != NO_INGRESS)
            self.is_on_route[channel.next_station[station]] |= continues
        self.has_random_service = (stations.processing_time > 0) | channel.resample_sizes

    def compute_service_cumulants(self, exponents: FloatArray) -> FloatArray:
        """Compute the cumulant of each service time, without its part that depends on the size."""
        stations = self._stations
        service = exponents[..., :-2, :]
        cumulants = service * stations.overhead_time[:, None]
        if self.has_random_service.any():
            cumulants += compute_exponential_cumulant(service * stations.processing_time[:, None])
            seconds_per_byte = stations.seconds_per_byte * self.has_random_service
            cumulants += self.sizes.compute_cumulant(service * seconds_per_byte[:, None])
        return cumulants

    def compute_message_exponents(self, exponents: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Compute each flow's total exponents per message and per byte, at its source."""
        seconds_per_byte = self._stations.seconds_per_byte * ~self.has_random_service
        per_byte = seconds_per_byte @ exponents[..., :-2, :] + exponents[..., -2, :]
        per_message = self.compute_service_cumulants(exponents).sum(axis=-2)
        return per_message + exponents[..., -1, :], per_byte

    def compute_log_factors(self, exponents: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Compute the cumulant of one message of each flow, and of one message of its source."""
        per_message, per_byte = self.compute_message_exponents(exponents)
        log_factor = per_message + self.sizes.compute_cumulant(per_byte)
        with np.errstate(divide="ignore"):
            thinned = np.logaddexp(np.log1p(-self.retention), np.log(self.retention) + log_factor)
        return log_factor, thinned

    def compute_cumulant_rate(self, exponents: FloatArray) -> FloatArray:
        """Compute the cumulant rate of all flows, in 1/s."""
        _, log_factor = self.compute_log_factors(exponents)
        return self.streams.compute_cumulant_rate(log_factor).sum(axis=-1)

    def compute_divergence_rate(self, exponents: FloatArray) -> float:
        """Compute the mean growth rate of the log-likelihood ratio under a tilt, in 1/s."""
        rates = self.compute_cumulant_rate(np.array([exponents, exponents * (1 - 1e-5)]))
        return float((rates[0] - rates[1]) / 1e-5 - rates[0])


class _Constraints(NamedTuple):
    """Limits on tilted loads: the `masks` select exponents whose load may not exceed `limits`."""

    masks: FloatArray
    limits: FloatArray
    service_times: FloatArray


class TiltPlanner:
    """Derives the phases for `channel`, whose cumulants are those of `traffic`."""

    def __init__(self, channel: OverflowChannel, traffic: TiltedTraffic) -> None:
        self._channel = channel
        self._traffic = traffic
        stations = channel.stations
        fixed_time = stations.overhead_time + stations.processing_time
        self._service_times = np.outer(stations.seconds_per_byte, traffic.sizes.mean)
        self._service_times += fixed_time[:, None]
        self._is_own = is_own = channel.is_measured
        self._own_work = self._build_mask(ROOT_STATION, is_own)
        is_byte_buffer = np.isfinite(stations.max_bytes[ROOT_STATION])
        self._occupancy = self._build_mask(-2 if is_byte_buffer else -1, is_own)
        self._occupancy_unit = traffic.sizes.mean[is_own].max() if is_byte_buffer else 1.0
        self._capacity = min(stations.max_messages[ROOT_STATION], stations.max_bytes[ROOT_STATION])
        self._service_unit = self._service_times[ROOT_STATION, is_own].max()
        self._class_loads = self._service_times * traffic.is_on_route * channel.flows["rate"]
        upstream = range(1, len(channel.loads))
        self._upstream = _Constraints(
            np.array([self._build_mask(each, traffic.is_on_route[each]) for each in upstream]),
            np.maximum(self._class_loads[1:].sum(axis=1), 1),
            (self._service_times * traffic.is_on_route)[1:].max(axis=1),
        )
        self._phases = [TiltPhase(np.zeros_like(self._own_work), can_start=False)]

    def plan_phases(self) -> list[TiltPhase]:
        """Return the phases, the nominal one first. It is the only one if no tilt exists."""
        channel = self._channel
        is_competing = np.zeros_like(self._is_own)
        min_speed = 0.0
        if channel.priority is not None:
            root = channel.stations.select_rows(np.array([ROOT_STATION]))
            speeds, can_delay = get_service_guarantee(root, channel.traffic, channel.priority)
            min_speed = speeds[0]
            is_competing = can_delay[0, channel.flows["traffic"]]
            is_competing &= self._traffic.is_on_route[ROOT_STATION]
        competing_work = self._build_mask(ROOT_STATION, is_competing)
        if is_competing.any():
            # Either the competing queues take up to their whole share, or they are as usual.
            service_time = self._service_times[ROOT_STATION, is_competing].max()
            limit = _Constraints(competing_work[None], np.array([1 - min_speed]), service_time)
            self._add_main_path(competing_work, 1.0, limit)
            own_load = self._class_loads[ROOT_STATION, self._is_own].sum()
            self._add_main_path(0 * competing_work, own_load / channel.traffic_intensity, None)
        else:
            self._add_main_path(competing_work, 1.0, None)
        return self._phases

    def _add_main_path(
        self, competing_work: FloatArray, speed: float, competition: _Constraints | None
    ) -> None:
        """Add the two phases for a root of `speed`, and with the first call the other paths."""
        is_first = len(self._phases) == 1
        work = self._own_work + competing_work
        local = [competition] if competition else []
        constraints = [*local, self._upstream] if len(self._channel.loads) > 1 else local
        unit = self._service_unit
        theta, direct = self._solve_exponent(lambda x: (x * work, x * speed), unit, local)
        if not theta:
            return
        build_up = direct
        if len(constraints) > len(local):
            max_theta = _MAX_CONSTRAINED_RATIO * theta
            theta, build_up = self._solve_exponent(
                lambda x: (x * work, x * speed), unit, constraints, max_theta
            )
        phi, fill = self._solve_exponent(
            lambda x: (x * self._occupancy + theta * competing_work, theta * speed),
            self._occupancy_unit,
            constraints,
        )
        if not (theta and phi):
            return
        depth = min(phi * self._capacity, 40) + 1
        fill_index = self._add_phase(fill)
        build_up_index = self._add_phase(build_up)
        fraction = min(self._channel.traffic_intensity, 1)
        self._add_phase(build_up, fraction * depth, fill_index)
        if not np.allclose(direct, build_up, rtol=0.05, atol=0):
            self._add_phase(direct, fraction * depth / 2, fill_index)
        if is_first:
            weak_indices = [self._add_phase(scale * fill) for scale in _WEAK_FILL_SCALES]
            self._add_large_message_path(theta, weak_indices[0])
            self._add_upstream_backlog_path(depth, build_up_index)

    def _add_large_message_path(self, theta: float, successor: int) -> None:
        """Add one large message, followed by `successor` unless it needs a weaker second phase."""
        traffic = self._traffic
        service_times = self._service_times[ROOT_STATION] * traffic.is_on_route[ROOT_STATION]
        service_times *= traffic.sizes.is_exponential
        if not service_times.any():
            return
        decay_rate = 1 / service_times.max()
        if decay_rate < theta:  # The buffer most likely fills during that one service.
            _, fill = self._solve_exponent(
                lambda x: (x * self._occupancy, decay_rate), self._occupancy_unit, []
            )
            successor = self._add_phase(fill) if fill.any() else successor
        is_largest = service_times == service_times.max()
        exponents = self._build_mask(ROOT_STATION, is_largest)
        exponents *= (1 - 1 / _LARGE_MESSAGE_SCALE) * decay_rate
        exponents[-1] = -traffic.compute_log_factors(exponents)[0]  # keeps the arrival rates
        duration = 1 / self._channel.flows["rate"][is_largest].sum()
        self._phases.append(TiltPhase(exponents, duration, successor))

    def _add_upstream_backlog_path(self, depth: float, successor: int) -> None:
        own_loads = (self._class_loads[ROOT_STATION] * self._is_own) @ self._traffic.is_on_route.T
        scores = (own_loads * self._channel.relaxation_times)[1:]
        if not scores.any():
            return
        index = int(scores.argmax())
        work = self._upstream.masks[index]
        theta, backlog = self._solve_exponent(
            lambda x: (x * work, x), self._upstream.service_times[index], []
        )
        if not theta:
            return
        occupancy = self._occupancy * self._traffic.is_on_route[index + 1]
        rate = 1.5 * theta
        _, backlog = self._solve_exponent(
            lambda x: (x * occupancy + theta * work, rate), self._occupancy_unit, []
        )
        if not backlog.any():
            return
        duration = depth / self._traffic.compute_divergence_rate(backlog)
        self._phases.append(TiltPhase(0 * backlog, duration, successor, can_start=False))
        self._phases.append(TiltPhase(backlog, duration, len(self._phases) - 1))

    def _add_phase(self, exponents: FloatArray, depth: float = math.inf, successor: int = 0) -> int:
        """Add a phase that lasts until its log-likelihood ratio is `depth`, on average."""
        duration = depth / max(self._traffic.compute_divergence_rate(exponents), 1e-300)
        self._phases.append(TiltPhase(exponents, duration, successor))
        return len(self._phases) - 1

    def _build_mask(self, row: int, is_selected: BoolArray) -> FloatArray:
        mask = np.zeros((len(self._channel.loads) + 2, len(is_selected)))
        mask[row] = is_selected
        return mask

    def _solve_exponent(
        self,
        build_tilt: Callable[[float], tuple[FloatArray, float]],
        unit: float,
        constraint_groups: list[_Constraints],
        max_exponent: float = math.inf,
    ) -> tuple[float, FloatArray]:
        """Find the largest x whose constrained cumulant rate is within its limit; 0 if none is.

        Args:
            build_tilt: Returns the exponents and the limit in 1/s, given x.
            unit: The mean per message of the quantity that x weights.
            constraint_groups: The limits on loads.
            max_exponent: An upper limit of x.
        """
        constraints = None
        if constraint_groups:
            columns = zip(*constraint_groups, strict=True)
            constraints = _Constraints(
                *(np.concatenate(list(map(np.atleast_1d, column))) for column in columns)
            )
        max_exponent = min(max_exponent, _MAX_EXPONENT / unit)
        low = 0.0
        high = math.inf
        value = min(_INITIAL_EXPONENT / unit, max_exponent)
        best = 0 * self._own_work
        multipliers: FloatArray = np.zeros(len(constraints.limits) if constraints else 0)
        while _MIN_EXPONENT / unit < value and low * (1 + _ROOT_TOLERANCE) < min(
            high, max_exponent
        ):
            exponents, limit = build_tilt(value)
            trial = multipliers * (value / low if low else 1)
            if constraints:
                exponents, trial = self._enforce_constraints(exponents, constraints, trial)
                limit -= float(trial @ constraints.limits)
            if self._traffic.compute_cumulant_rate(exponents) <= limit:
                low = value
                best = exponents
                multipliers = trial
            else:
                high = value
            value = min(2 * low, (low + high) / 2, max_exponent) if low else high / 4
        return low, best

    def _enforce_constraints(
        self, exponents: FloatArray, constraints: _Constraints, multipliers: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Lower `exponents` by multipliers that Newton's method finds, and return both."""
        masks, limits, service_times = constraints
        # The multiplier of the competing queues at most removes their tilt.
        root_exponents = (masks * exponents)[:, ROOT_STATION].max(axis=1)
        max_multipliers = np.where(masks[:, ROOT_STATION].any(axis=1), root_exponents, np.inf)
        steps = _DIFFERENCE_STEP / service_times
        offsets = masks * steps[:, None, None]
        flow_masks = masks.sum(axis=1)
        for _ in range(_MAX_NEWTON_STEPS):
            multipliers = np.minimum(multipliers, max_multipliers)
            tilted = exponents - np.tensordot(multipliers, masks, 1)
            points = np.concatenate([tilted[None], tilted - offsets, tilted - 2 * offsets])
            rates = self._traffic.compute_cumulant_rate(points)
            if not np.isfinite(rates[0]):
                multipliers = 1.5 * multipliers + 0.1 / service_times
                continue
            near, far = rates[1:].reshape(2, -1)
            loads = np.maximum((3 * rates[0] - 4 * near + far) / (2 * steps), 1e-9)
            excess = np.log(loads / limits)
            is_active = np.where(excess > 0, multipliers < max_multipliers, multipliers > 0)
            if (np.abs(excess) * is_active).max() < _LOAD_TOLERANCE:
                break
            slopes = np.maximum((rates[0] - 2 * near + far) / steps**2 / loads, service_times / 100)
            # Stations in series share the correction.
            overlap = (flow_masks * (is_active @ flow_masks)).max(axis=1)
            multipliers = np.maximum(multipliers + excess / slopes / np.maximum(overlap, 1), 0)
        multipliers = np.minimum(multipliers, max_multipliers)
        return exponents - np.tensordot(multipliers, masks, 1), multipliers
