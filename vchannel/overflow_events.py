"""The event loop of the importance sampler: a tree of stations under exponentially tilted input.

Time is divided into steps. In each step the input follows one *tilt*, and tilt 0 is the nominal
distribution. A *trial* copies the stationary nominal run, draws a tilt, and continues along that
tilt's successors until it has overflowed the root's buffer. A loss in it has the weight 1 / R, for
the Shiryaev-Roberts statistic R: the sum of the likelihood ratios of all trials that could have
produced this history, over all start steps and tilt sequences. The expected sum of a trial's
weights is then exactly the expected number of losses per step (Siegmund and Yakir, 2000).

The common parameters are `model`, an `OverflowModel`, and `state`, an `OverflowState`.
"""

import math
from typing import NamedTuple

import numpy as np

from netstrata.background.overflow_channel import NO_INGRESS, ROOT_STATION
from netstrata.common.arrays import FloatArray, IntArray, RecordArray
from netstrata.common.jit import jit_inline, jit_without_refcount
from netstrata.common.random_streams import (
    advance_counter,
    draw_bits,
    draw_exponential,
    draw_uniform,
)
from netstrata.kernels import scheduling
from netstrata.kernels.scheduling import NULL_SLOT
from netstrata.kernels.sizes import draw_size
from netstrata.kernels.sources import draw_next_message
from netstrata.kernels.station import draw_service_time

NOMINAL_TILT = 0
CONTROL_DTYPE = np.dtype(
    [
        ("time", "f8"),  # up to which `log_ratios` include `ratio_decay`
        ("stream", "u8"),
        ("tilt", "i8"),
        ("free_slot", "u4"),
        ("slot_count", "u4"),
        ("message_hops", "i8"),
        ("roulette_weight", "f8"),  # 0 in the nominal run
        ("roulette_threshold", "f8"),
        ("weight_sum", "f8"),
        ("first_weight", "f8"),
    ],
    align=True,
)
# The on-off state of a dedicated source. Its message clock is paused while it is off.
MODULATOR_DTYPE = np.dtype([("is_on", "i8"), ("toggle_time", "f8"), ("paused_time", "f8")])
TRIAL_DTYPE = np.dtype([("tilt", "i8"), ("weight_sum", "f8"), ("first_weight", "f8")])
# The columns of the sums of the losses' weights, by ingress.
WEIGHT_SUM, SQUARED_WEIGHT_SUM, WEIGHTED_BYTES, LOSS_COLUMN_COUNT = range(4)
# Russian roulette starts when R has grown by this factor since a trial's first loss.
ROULETTE_START_RATIO = 20.0
# It is repeated whenever R has grown by this factor, with this survival probability.
_ROULETTE_STEP_RATIO = 7.0
_SURVIVAL_PROBABILITY = 0.25
_STEPS_BETWEEN_TRIALS = 3
_MAX_LOG_RATIO = 300.0  # prevents overflow


class OverflowModel(NamedTuple):
    """The constant tables of a run. `vchannel.overflow_model` builds them.

    Attributes:
        step: The length of a step, in seconds.
        flows: The channel's flows, with their `queue` and whether they are `measured`.
        next_station: By station.
        tilts: By tilt, its `successor`, and its `switch_probability` per step.
        flow_tilts: By flow and tilt, the terms of the likelihood ratio and the tilted parameters.
        service_tilts: The same by flow, station and tilt, for a random service time.
        toggle_rates: The rates of leaving each state in 1/s, by modulator, `is_on` and tilt.
        source_flows: The alias tables of the sources' flows.
        flow_index: The channel's flow of each row of `source_flows`.
        traffic_classes: The tilted size distributions.
        sizes: Their alias tables.
    """

    step: float
    flows: RecordArray
    next_station: IntArray
    tilts: RecordArray
    flow_tilts: RecordArray
    service_tilts: RecordArray
    toggle_rates: FloatArray
    source_flows: RecordArray
    flow_index: IntArray
    traffic_classes: RecordArray
    sizes: RecordArray


class OverflowState(NamedTuple):
    """The mutable state of a run. An event's index is a station's, a modulator's, or the last.

    Attributes:
        control: One record of CONTROL_DTYPE.
        stations: The station records.
        queues: Their queues.
        sources: The source of each modulator, and then the compound Poisson source of each tilt.
        modulators: Records of MODULATOR_DTYPE.
        event_times: A tournament tree of the next events' times, with the leaves in its upper half.
        event_indices: The event of each node of that tree.
        statistic: The terms of R at the start of the step, by current tilt.
        log_ratios: The log-likelihood ratio of each tilt since the start of the step.
        ratio_decay: The rate at which each of `log_ratios` falls between events, in 1/s.
        entries: The queue entries, by slot.
        entry_flows: Their flows.
    """

    control: RecordArray
    stations: RecordArray
    queues: RecordArray
    sources: RecordArray
    modulators: RecordArray
    event_times: FloatArray
    event_indices: IntArray
    statistic: FloatArray
    log_ratios: FloatArray
    ratio_decay: FloatArray
    entries: RecordArray
    entry_flows: IntArray


@jit_inline
def _schedule_event(state: OverflowState, event: int, time: float) -> None:
    node = len(state.event_times) // 2 + event
    state.event_times[node] = time
    state.event_indices[node] = event
    while node > 1:
        earlier = node & ~1
        earlier += state.event_times[earlier + 1] < state.event_times[earlier]
        node >>= 1
        state.event_times[node] = state.event_times[earlier]
        state.event_indices[node] = state.event_indices[earlier]


@jit_inline
def _decay_ratios(state: OverflowState, now: float) -> None:
    control = state.control[0]
    for tilt in range(len(state.log_ratios)):
        state.log_ratios[tilt] -= state.ratio_decay[tilt] * (now - control["time"])
    control["time"] = now


@jit_inline
def _record_loss(
    model: OverflowModel,
    state: OverflowState,
    flow: int,
    size: float,
    now: float,
    is_from_source: bool,
    loss_sums: FloatArray,
) -> None:
    """Add a loss at the root. If it `is_from_source`, the rest of its burst is not yet known."""
    control = state.control[0]
    if control["roulette_weight"] == 0 or not model.flows[flow]["measured"]:
        return
    _decay_ratios(state, now)
    statistic = 0.0
    for tilt in range(len(state.statistic)):
        burst_cumulant = is_from_source * model.flow_tilts[flow, tilt]["burst_cumulant"]
        log_ratio = min(state.log_ratios[tilt] + burst_cumulant, _MAX_LOG_RATIO)
        statistic += state.statistic[tilt] * math.exp(log_ratio)
    ingress = model.flows[flow]["ingress"]
    weight = control["roulette_weight"] / statistic
    if control["weight_sum"] == 0:
        control["first_weight"] = weight
        threshold = ROULETTE_START_RATIO * statistic
        control["roulette_threshold"] = min(control["roulette_threshold"], threshold)
    control["weight_sum"] += weight
    loss_sums[ingress, WEIGHT_SUM] += weight
    loss_sums[ingress, SQUARED_WEIGHT_SUM] += weight * weight
    loss_sums[ingress, WEIGHTED_BYTES] += weight * size


@jit_inline
def _start_service(state: OverflowState, index: int) -> None:
    station = state.stations[index]
    time = np.inf
    if scheduling.start_next_service(station, state.queues, state.entries) != NULL_SLOT:
        # Only the root's services end early, so that they precede a tied upstream departure.
        time = station["busy_until"]
        if index == ROOT_STATION:
            time = scheduling.get_completion_time(station, state.entries)
    _schedule_event(state, index, time)


@jit_inline
def _try_enqueue(
    model: OverflowModel, state: OverflowState, index: int, flow: int, size: float, now: float
) -> bool:
    """Offer a message of `flow` to the station `index`."""
    control = state.control[0]
    station = state.stations[index]
    queue = scheduling.get_queue_index(station, model.flows[flow])
    if not scheduling.try_admit(
        station["overflow_policy"], station, state.queues[queue], size, now
    ):
        return False
    tilted = model.service_tilts[flow, index, control["tilt"]]
    service_time = draw_service_time(
        (
            station["seconds_per_byte"],
            station["overhead_time"],
            tilted["processing_time"],
            station["resamples"],
        ),
        size,
        model.traffic_classes[tilted["size_table"]],
        model.sizes,
        advance_counter(control),
    )
    if station["resamples"] or station["processing_time"] > 0:
        for tilt in range(len(state.log_ratios)):
            terms = model.service_tilts[flow, index, tilt]
            state.log_ratios[tilt] += terms["exponent"] * service_time - terms["cumulant"]
    slot = control["free_slot"]
    if slot == NULL_SLOT:
        slot = control["slot_count"]
        control["slot_count"] += 1
    else:
        control["free_slot"] = state.entries[slot]["next"]
    state.entry_flows[slot] = flow
    scheduling.enqueue_message(
        station, state.queues, state.entries, slot, queue, now, size, service_time
    )
    return True


@jit_inline
def _schedule_modulator(state: OverflowState, index: int) -> None:
    modulator = state.modulators[index]
    message_time = state.sources[index]["time"] if modulator["is_on"] else np.inf
    _schedule_event(state, len(state.stations) + index, min(message_time, modulator["toggle_time"]))


@jit_inline
def _draw_toggle_time(model: OverflowModel, state: OverflowState, index: int, now: float) -> None:
    control = state.control[0]
    modulator = state.modulators[index]
    rate = model.toggle_rates[index, modulator["is_on"], control["tilt"]]
    modulator["toggle_time"] = now + draw_exponential(advance_counter(control)) / rate
    _schedule_modulator(state, index)


@jit_inline
def _toggle_modulator(model: OverflowModel, state: OverflowState, index: int, now: float) -> None:
    modulator = state.modulators[index]
    rates = model.toggle_rates
    old = modulator["is_on"]
    new = 1 - old
    _decay_ratios(state, now)
    for tilt in range(len(state.log_ratios)):
        state.log_ratios[tilt] += math.log(rates[index, old, tilt] / rates[index, old, 0])
        state.ratio_decay[tilt] += rates[index, new, tilt] - rates[index, new, 0]
        state.ratio_decay[tilt] -= rates[index, old, tilt] - rates[index, old, 0]
    if new:
        state.sources[index]["time"] += now - modulator["paused_time"]
    modulator["paused_time"] = now
    modulator["is_on"] = new
    _draw_toggle_time(model, state, index, now)


@jit_inline
def _advance_source(model: OverflowModel, source: np.void) -> None:
    draw_next_message(source, model.source_flows, model.traffic_classes, model.sizes)


@jit_without_refcount
def _select_tilt(model: OverflowModel, state: OverflowState, tilt: int, now: float) -> None:
    """Switch to `tilt`, and redraw the pending memoryless events under it."""
    control = state.control[0]
    control["tilt"] = tilt
    for index in range(len(state.modulators)):
        _draw_toggle_time(model, state, index, now)
    if len(state.sources) > len(state.modulators):
        source = state.sources[len(state.modulators) + tilt]
        source["time"] = now
        source["is_in_burst"] = False
        source["stream"] = draw_bits(advance_counter(control))
        _advance_source(model, source)
        _schedule_event(state, len(state.stations) + len(state.modulators), source["time"])


@jit_inline
def _emit_message(
    model: OverflowModel, state: OverflowState, index: int, now: float
) -> tuple[int, float]:
    """Handle the source event `index`. Return the message's flow and size, or -1 for no message."""
    control = state.control[0]
    is_dedicated = index < len(state.modulators)
    if is_dedicated and state.modulators[index]["toggle_time"] <= now:
        _toggle_modulator(model, state, index, now)
        return -1, 0.0
    source = state.sources[index if is_dedicated else index + control["tilt"]]
    flow = model.flow_index[source["flow"]]
    size = source["size"]
    _advance_source(model, source)
    if is_dedicated:
        _schedule_modulator(state, index)
        for tilt in range(len(state.log_ratios)):
            state.log_ratios[tilt] -= model.flow_tilts[flow, tilt]["source_cumulant"]
        tilted = model.flow_tilts[flow, control["tilt"]]
        if draw_uniform(advance_counter(control)) >= tilted["retention_probability"]:
            return -1, 0.0
        size_table = model.traffic_classes[tilted["size_table"]]
        size = draw_size(size_table, model.sizes, advance_counter(control))
    else:
        _schedule_event(state, len(state.stations) + index, source["time"])
    for tilt in range(len(state.log_ratios)):
        terms = model.flow_tilts[flow, tilt]
        state.log_ratios[tilt] += terms["message_exponent"] + terms["byte_exponent"] * size
    return flow, size


@jit_without_refcount
def _run_step(
    model: OverflowModel, state: OverflowState, end_time: float, loss_sums: FloatArray
) -> None:
    """Process the events before `end_time`, or until the entries are exhausted."""
    control = state.control[0]
    while state.event_times[1] < end_time and control["slot_count"] < len(state.entries):
        control["message_hops"] += 1
        now = state.event_times[1]
        index = state.event_indices[1]
        is_from_source = index >= len(state.stations)
        if is_from_source:
            flow, size = _emit_message(model, state, index - len(state.stations), now)
            if flow < 0:
                continue
            index = model.flows[flow]["station"]
        else:
            station = state.stations[index]
            slot = station["slot_in_service"]
            flow = state.entry_flows[slot]
            size = state.entries[slot]["size"]
            is_dropped = station["is_dropping"]
            _start_service(state, index)
            state.entries[slot]["next"] = control["free_slot"]
            control["free_slot"] = slot
            if is_dropped and index == ROOT_STATION:
                _record_loss(model, state, flow, size, now, is_from_source, loss_sums)
            if is_dropped or index == ROOT_STATION or model.flows[flow]["ingress"] == NO_INGRESS:
                control["message_hops"] -= 1
                continue
            index = model.next_station[index]
        if not _try_enqueue(model, state, index, flow, size, now):
            if index == ROOT_STATION:
                _record_loss(model, state, flow, size, now, is_from_source, loss_sums)
        elif state.stations[index]["slot_in_service"] == NULL_SLOT:
            _start_service(state, index)


@jit_without_refcount
def _complete_step(
    model: OverflowModel, state: OverflowState, now: float, start_probability: FloatArray
) -> float:
    """Advance R by one step of the forward recursion over the tilts, and return it."""
    _decay_ratios(state, now)
    state.control[0]["message_hops"] += 1
    statistic = state.statistic
    for tilt in range(len(statistic)):
        ratio = math.exp(min(state.log_ratios[tilt], _MAX_LOG_RATIO))
        state.log_ratios[tilt] = statistic[tilt] * ratio  # temporary storage
        statistic[tilt] = start_probability[tilt]
    total = 0.0
    for tilt in range(len(statistic)):
        term = state.log_ratios[tilt]
        switched = term * model.tilts[tilt]["switch_probability"]
        statistic[model.tilts[tilt]["successor"]] += switched
        statistic[tilt] += term - switched
        state.log_ratios[tilt] = 0
        total += term
    return total


@jit_inline
def _copy_rows(source: RecordArray, target: RecordArray, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@jit_without_refcount
def _copy_state(source: OverflowState, target: OverflowState) -> None:
    _copy_rows(source.control, target.control, 1)
    _copy_rows(source.stations, target.stations, len(source.stations))
    _copy_rows(source.queues, target.queues, len(source.queues))
    _copy_rows(source.sources, target.sources, len(source.sources))
    _copy_rows(source.modulators, target.modulators, len(source.modulators))
    _copy_rows(source.event_times, target.event_times, len(source.event_times))
    _copy_rows(source.event_indices, target.event_indices, len(source.event_indices))
    _copy_rows(source.statistic, target.statistic, len(source.statistic))
    _copy_rows(source.log_ratios, target.log_ratios, len(source.log_ratios))
    _copy_rows(source.ratio_decay, target.ratio_decay, len(source.ratio_decay))
    _copy_rows(source.entries, target.entries, source.control[0]["slot_count"])
    _copy_rows(source.entry_flows, target.entry_flows, source.control[0]["slot_count"])


@jit_without_refcount
def run_trials(
    model: OverflowModel,
    nominal: OverflowState,
    state: OverflowState,
    start_probability: FloatArray,
    warm_up_steps: int,
    roulette_threshold: float,
    max_hops: float,
    trials: RecordArray,
    loss_sums: FloatArray,
) -> bool:
    """Warm up the `nominal` run, and run `trials` from it. Return whether all were completed.

    Args:
        model: The constant tables.
        nominal: The initial state. It receives the count of all message-hops.
        state: Storage for a trial's state.
        start_probability: The probability that a trial starts with each tilt.
        warm_up_steps: The steps before the first trial.
        roulette_threshold: The value of R from which Russian roulette ends a trial.
        max_hops: The message-hops after which the run is abandoned.
        trials: Receives a record of TRIAL_DTYPE for each trial.
        loss_sums: The sums of the losses' weights, by ingress. Updated in place.
    """
    control = nominal.control[0]
    trial_control = state.control[0]
    _select_tilt(model, nominal, control["tilt"], control["time"])
    for index, trial in enumerate(trials):
        for _ in range(_STEPS_BETWEEN_TRIALS if index else warm_up_steps):
            now = control["time"] + model.step
            _run_step(model, nominal, now, loss_sums)
            _complete_step(model, nominal, now, start_probability)
            if control["message_hops"] > max_hops or control["slot_count"] == len(state.entries):
                return False
        _copy_state(nominal, state)
        trial_control["stream"] = draw_bits(advance_counter(control))
        trial_control["roulette_weight"] = 1
        trial_control["roulette_threshold"] = roulette_threshold
        tilt = len(start_probability) - 1
        remainder = draw_uniform(advance_counter(trial_control)) - start_probability[tilt]
        while remainder >= 0 and tilt > 1:
            tilt -= 1
            remainder -= start_probability[tilt]
        trial["tilt"] = tilt
        _select_tilt(model, state, tilt, control["time"])
        while trial_control["message_hops"] <= max_hops:
            now = trial_control["time"] + model.step
            _run_step(model, state, now, loss_sums)
            statistic = _complete_step(model, state, now, start_probability)
            if trial_control["slot_count"] == len(state.entries):
                break
            if statistic > trial_control["roulette_threshold"]:
                if draw_uniform(advance_counter(trial_control)) > _SURVIVAL_PROBABILITY:
                    break
                trial_control["roulette_weight"] /= _SURVIVAL_PROBABILITY
                trial_control["roulette_threshold"] *= _ROULETTE_STEP_RATIO
            current = model.tilts[trial_control["tilt"]]
            if draw_uniform(advance_counter(trial_control)) < current["switch_probability"]:
                _select_tilt(model, state, current["successor"], now)
        control["message_hops"] = trial_control["message_hops"]
        trial["weight_sum"] = trial_control["weight_sum"]
        trial["first_weight"] = trial_control["first_weight"]
    return control["message_hops"] <= max_hops
