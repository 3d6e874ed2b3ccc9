"""Constants that determine the accuracy of estimates and the coverage of their intervals.

Numerical tolerances, input limits and performance tuning stay with the code that uses them.
Each comment ends with the origin of the value:

[tuned]     Set on `python -m benchmarks.accuracy --tuning`, unless it names another benchmark.
[judgment]  No search over values is recorded. The estimator's were chosen on the tuning studies.
[textbook]  A conventional value.

`python -m benchmarks.accuracy` checks them together, unless a section names another check.
docs/accuracy.md says which of its studies are held out. All have light-tailed, open-loop traffic.
Rerun the benchmark after changing a value, and extend it with each new traffic model.
"""

# Stratification and sampling

# Weight of ln(hop count) against ln(delay) in merging strata. [tuned: benchmarks.clustering]
HOP_COUNT_WEIGHT = 0.15
# Routes per stratum in the first-phase sample. [judgment]
FIRST_PHASE_ROUTES_PER_STRATUM = 800
# The same in a large study, where a stratum's propagation varies less than its queueing delay, so
# that its routes have similar distributions. [judgment]
HOMOGENEOUS_FIRST_PHASE_ROUTES = 150
# Demands from which a study is large. [judgment]
MIN_LARGE_STUDY_DEMANDS = 30_000
# Demands per stratum in the first-phase sample, where demands have many routes. [judgment]
MIN_FIRST_PHASE_DEMANDS = 100
# Variance of the systematic first-phase sample, relative to a random sample's. [judgment]
FIRST_PHASE_DESIGN_EFFECT = 0.25
# Channel runs in the first round, over all strata. [judgment]
INITIAL_CHANNEL_RUN_COUNT = 120
# The same in a large study, if the pilot has prefix tallies and histograms.
# [tuned: benchmarks.headline]
PREFIX_SHARING_RUN_COUNT = 40
# The length of those runs, relative to a standard run's probes. [tuned: benchmarks.headline]
PREFIX_SHARING_PROBE_FRACTION = 0.4
# Hops beyond which a large study's runs have fewer probes, as the hops average out. [judgment]
MAX_FULL_RUN_HOP_COUNT = 20
# Channel runs per stratum in the first round: a sample variance needs two. [textbook]
MIN_RUNS_PER_STRATUM = 2
# Fraction of the variance limit that Neyman allocation targets. [judgment]
ALLOCATION_VARIANCE_TARGET = 0.8

# Cross traffic of a channel

# Utilization of the slowest element by probes; also the largest fraction of any element's idle
# time that added probes may use. [judgment]
PROBE_UTILIZATION = 0.012
# Idle fraction assumed, in that bound, for an element with a finite buffer. [judgment]
MIN_FINITE_BUFFER_IDLE_FRACTION = 0.1
# Cross traffic may be pruned only above this multiple of the reference station's rate. [judgment]
MIN_PRUNED_RATE_RATIO = 8.0
# Fraction of the path's delay that all pruned stations together may cause. [judgment]
MAX_PRUNED_DELAY_FRACTION = 0.05
# An upstream queue's other traffic is pruned if it affects less of the delay. [judgment]
MIN_UPSTREAM_DELAY_FRACTION = 0.002
# High-rate upstream traffic is pruned below this ratio of its wait to the station's. [judgment]
MIN_UPSTREAM_WAIT_RATIO = 0.05
# Dedicated (on-off or periodic) sources that represent one aggregate flow. [judgment]
MAX_DEDICATED_SOURCES_PER_FLOW = 16

# Warm-up and run length of a channel

# Batches per channel run: 10 to 30 is usual for batch means. [textbook]
CHANNEL_BATCH_COUNT = 16
# Warm-up, in relaxation times of the slowest queue. [judgment]
WARM_UP_RELAXATION_TIMES = 8
# Message-hops of a standard run, subject to the next two bounds. [judgment]
STANDARD_RUN_HOPS = 6e5
# Lower bound on the probes of a standard run. [judgment]
MIN_STANDARD_RUN_PROBES = 2000
# Upper bound on the probes of a standard run. [judgment]
MAX_STANDARD_RUN_PROBES = 10_000
# Minimum length of a standard run, in relaxation times. [judgment]
STANDARD_RUN_RELAXATION_TIMES = 400
# Minimum length of a standard run, in buffer fill times. [judgment]
STANDARD_RUN_FILL_TIMES = 5
# Probes of a run that the work budget has shortened. [judgment]
MIN_TRUNCATED_RUN_PROBES = 200

# Warm-up and run length of the pilot and of whole-network simulation

# Batches per run; at least the degrees of freedom of the intervals, plus one. [judgment]
NETWORK_BATCH_COUNT = 32
# Length of a restarted run, in warm-ups. [judgment]
MIN_RESTARTED_RUN_WARM_UPS = 5
# Length of a first whole-network run, in relaxation times of the slowest queue. [judgment]
INITIAL_RUN_RELAXATION_TIMES = 400
# Messages per ingress in the first pilot run, subject to the next two bounds. [judgment]
PILOT_MESSAGES_PER_INGRESS = 4000
# Lower bound on the message-hops of the first pilot run. [judgment]
MIN_INITIAL_PILOT_HOPS = 4e6
# Upper bound on the message-hops of the first pilot run. [judgment]
MAX_INITIAL_PILOT_HOPS = 4e7
# Blocking probability up to which an unlimited control queue serves as a control. [judgment]
MAX_CONTROL_QUEUE_BLOCKING = 1e-3
# Load of a lossless queue from which control queues outweigh the windowed engine's speed.
# [tuned: gabriel/300/0 at loads 0.85, 0.9 and 0.95]
MAX_WINDOWED_PILOT_LOAD = 0.93

# Ingress estimates and channel observations

# Assumed relative standard error of an analytic mean wait. A pilot measurement with the same
# error has a shrinkage weight of 1/2. [judgment]
ANALYTIC_RELATIVE_ERROR = 0.25
# Pseudo-count of the prior that shrinks an ingress's loss toward its element's. [judgment]
LOSS_PRIOR_COUNT = 5
# Relative standard error at which a run's own variance estimate and the generalized variance
# function have equal weights. [judgment]
VARIANCE_SMOOTHING_THRESHOLD = 0.005
# A run of this many relaxation times gets an added relative error of about 1. [judgment]
TRANSIENT_RELAXATION_TIMES = 6
# Delivered probes for a channel to count as an observation of delay. [judgment]
MIN_OBSERVED_PROBES = 20
# Expected losses for a channel to count as an observation of loss: the rule of five. [textbook]
MIN_OBSERVED_LOSSES = 5
# Cumulative hazard above which a channel delivers too few probes to observe loss. [judgment]
MAX_OBSERVED_HAZARD = 5
# Half-width, in normal scores, of the difference quotient of the quantile function. [judgment]
QUANTILE_SLOPE_BANDWIDTH = 0.15

# Regression

# Probability levels at which quantiles are observed and regressed. [judgment]
QUANTILE_REGRESSION_LEVELS = (0.05, 0.2, 0.5, 0.75, 0.9, 0.99)
# Logarithmic grid (start, stop, count) for tau, the SD of the random effects. [judgment]
RANDOM_EFFECT_SD_GRID = (0.002, 0.3, 12)
# Logarithmic grid (start, stop, count) for lambda, the prior SD of the coefficients. [judgment]
COEFFICIENT_SD_GRID = (0.01, 3, 6)
# Inflation of standard errors, since path effects have heavier tails than a normal. [tuned]
HEAVY_TAIL_INFLATION = 1.35
# Residual scale of a path with no waiting; the wait fraction is added to it. [judgment]
MIN_RESIDUAL_SCALE = 0.1
# Contribution of an analytic wait to the residual scale, relative to a measured one. [judgment]
ANALYTIC_RESIDUAL_FACTOR = 4.0
# Scale of the mean's shape covariates for measured waits, relative to analytic ones. [judgment]
MEASURED_SHAPE_FACTOR = 0.1
# Number of congested elements that have a random effect of their own. [judgment]
ELEMENT_EFFECT_COUNT = 24
# Traffic classes beyond this count share their regression slopes with similar classes. [judgment]
MAX_CLASS_GROUP_COUNT = 8
# Per-hop decay factors of the upstream covariates. [judgment]
UPSTREAM_DECAY_FACTORS = (0.5, 0.85)
# Fraction of the mean delay that is added to the denominator of a jitter residual. [judgment]
JITTER_SCALE_MEAN_FRACTION = 0.05

# Calibration against the pilot

# Standard error that a bias correction leaves in a single path, as a fraction of it. [judgment]
CORRECTION_RELATIVE_ERROR = 0.5
# Delivered messages for the pilot's mean of a stratum to be used. [judgment]
MIN_PILOT_STRATUM_MESSAGES = 200
# Independent messages for the pilot's mean of a demand to be used. [judgment]
MIN_PILOT_DEMAND_MESSAGES = 50
# Between-demand SD of the discrepancies from which they are regressed. [judgment]
MIN_DISCREPANCY_SD = 0.015
# Demands that the discrepancy regression needs. [judgment]
MIN_DISCREPANCY_DEMANDS = 50
# Independent messages beyond a stratum's quantile for the pilot's value to be used. [judgment]
MIN_PILOT_TAIL_MESSAGES = 20
# Relative error of that value from autocorrelation, per relative error of the mean. [judgment]
PILOT_TAIL_ERROR_RATIO = 2.0
# Lower bound on its relative error, for the binning and the first-phase sample. [judgment]
PILOT_TAIL_MIN_ERROR = 0.005
# Relative error, common to all strata, of taking a mixture's residual for the mean of its paths'.
# [tuned: benchmarks.headline]
PILOT_TAIL_COMMON_ERROR = 0.007
# The SD that this adds to the path effects, per residual scale. [tuned: benchmarks.headline]
PILOT_TAIL_PATH_ERROR = 0.009

# Prefix sharing: also checked by `python -m benchmarks.headline`

# Demands from which the pilot's prefix tallies are used. [judgment]
MIN_PREFIX_SHARING_DEMANDS = 2000
# SD of a tree effect's increment, in units of sqrt(wait * service time), before it is fitted.
# [judgment]
INITIAL_INCREMENT_SD = 0.03
# Lower bound on that SD. [judgment]
MIN_INCREMENT_SD = 0.003
# The depths at which a new group of increments with a common variance starts. [judgment]
SHRINKAGE_DEPTH_GROUPS = (2, 3, 5, 8)
# Inflation of a prefix estimate's standard error, since tree effects have heavy tails. [tuned]
PREFIX_ERROR_INFLATION = 1.2

# Surrogate of the path table

# Demands of a traffic class from which a surrogate is fitted. [judgment]
MIN_SURROGATE_DEMANDS = 30_000
# Demands of a traffic class that the full estimator evaluates to fit it, at most. [judgment]
SURROGATE_SAMPLE_SIZE = 4000
# Hop count from which it is used: shorter paths' distributions have large jumps. [judgment]
MIN_SURROGATE_HOP_COUNT = 3
# Its largest accepted RMS error in a stratum, as a fraction of the metric's half-width. [judgment]
MAX_SURROGATE_ERROR_RATIO = 0.33
# The same for a metric whose interval the path table omits. [tuned: a long run of gabriel/200/0]
MAX_SURROGATE_POINT_ERROR_RATIO = 0.8
# Its largest accepted RMS error in the logarithm of a half-width. [judgment]
MAX_SURROGATE_WIDTH_ERROR = 0.35
# Sampled demands of a stratum for its error to be known. [judgment]
MIN_SURROGATE_STRATUM_SAMPLES = 15
# Loss of a path up to which it is used. [judgment]
MAX_SURROGATE_LOSS = 0.1

# Delay distributions

# Interpolation error of a quantile, per unit of relative gap between fitted quantiles. [judgment]
QUANTILE_INTERPOLATION_ERROR = 0.2
# Relative error of a quantile per normal score below the fitted levels. [tuned: benchmarks.tails]
LOWER_EXTRAPOLATION_ERROR = 0.15
# The same above them, where the waits have analytic decay rates. [tuned: benchmarks.tails]
ANALYTIC_EXTRAPOLATION_ERROR = 0.018
# The same for other waits: of priorities, on-off sources, full buffers. [tuned: benchmarks.tails]
HEURISTIC_EXTRAPOLATION_ERROR = 0.13
# A further such error, as a fraction of the last fitted level's residual. [judgment]
RESIDUAL_EXTRAPOLATION_ERROR = 0.3
# Relative error of -log P(no wait), where the waits are not exact. [tuned: benchmarks.tails]
ZERO_WAIT_HAZARD_ERROR = 0.035
# Relative error of a quantile due to the lattice and to interpolation. [judgment]
QUANTILE_NUMERICAL_ERROR = 0.006
# Fraction of a route's wait without an exact formula at which the channels' corrections of its
# quantiles apply in full. [judgment]
FULL_CORRECTION_WAIT_FRACTION = 0.05
# Lengthening of a wait's tail where the previous link has the same traffic and as long a wait.
# [tuned: long runs of sndlib/abilene, atlanta, nobel-germany and nobel-us]
UPSTREAM_COUPLING_FACTOR = 0.2
# Load of the previous link below which that lengthening shrinks in proportion. [judgment]
FULL_COUPLING_LOAD = 0.4
# Length of the first round if a percentile beyond p99 is requested, relative to the default.
# [judgment]
FAR_PERCENTILE_RUN_FACTOR = 2
# Fraction of a wait's geometric part that may be traded to match P(wait > 0). [judgment]
MAX_SHORT_WAIT_FRACTION = 0.25
# Largest ratio of a geometric wait's P(wait > 0) to the measured one. [judgment]
MAX_GEOMETRIC_PROBABILITY_RATIO = 1.5
# Size of a buffer, in decay lengths of the wait, from which the wait is geometric. [judgment]
MIN_BUFFER_DECAY_LENGTHS = 6.0
# The density at a delay d is a difference quotient over [d / factor, d * factor]. [judgment]
DENSITY_BANDWIDTH_FACTOR = 1.03

# Output analysis

# Degrees of freedom of every Student t interval. The pilot and `simulate` have 32 batches. A
# channel has 16, but its variance is smoothed over all channels. [judgment]
DEGREES_OF_FREEDOM = 30
# Independent messages for a mean to be reported: the usual large-sample rule. [textbook]
MIN_MESSAGE_COUNT = 30
# Independent messages for a jitter to be reported. [judgment]
MIN_JITTER_MESSAGE_COUNT = 300
# Independent messages above a quantile for it to be reported. [judgment]
MIN_TAIL_MESSAGE_COUNT = 8
# Beyond p1 and p99, also this many after allowing for autocorrelation. [judgment]
MIN_TAIL_EVENT_COUNT = 4
# Run length, in relaxation times, for a simulated metric to be reported. [judgment]
MIN_RUN_RELAXATION_TIMES = 100
# Independent messages in one unobserved congestion period, for upper bounds. [judgment]
MAX_CONGESTION_BURST_SIZE = 30
# Ratio of a histogram bin's count to the next bin's that indicates a point mass. [judgment]
POINT_MASS_BIN_RATIO = 1.5
# Blocking probability up to which estimates with retries have been validated. [judgment]
MAX_VALIDATED_BLOCKING = 0.05

# Slow sources and rare sizes: checked by `python -m benchmarks.slow_traffic`

# On-periods or large batches at an element for a run to estimate their variance. [judgment]
MIN_OBSERVED_EVENTS = 30
# Length of a run that samples an on-off source, in its correlation times. [judgment]
MIN_RUN_CORRELATION_TIMES = 50
# Change in load, relative to the idle fraction, from which a slow source matters. [judgment]
MIN_SLOW_LOAD_CHANGE = 0.05
# Batches per message at a link, below which a batch size can be rare. [judgment]
MAX_RARE_BATCH_FRACTION = 1e-3
# Size of a rare batch, relative to the link's mean message. [judgment]
MIN_RARE_BATCH_SIZE_RATIO = 20
# Fraction of a link's mean delay from which rare batches matter. [judgment]
MIN_RARE_DELAY_FRACTION = 0.003
# Standard error of a link's delay due to the number of large batches, above which further rounds
# would cost more than the fluid model. [judgment]
RARE_BATCH_MAX_RELATIVE_ERROR = 0.04
# Joint states that are enumerated, or else sampled. [judgment]
MAX_JOINT_STATES = 4096
# Joint states that get a conditional run. [judgment]
MAX_SIMULATED_STATES = 12
# Mean distance to a simulated state, relative to a path's delay, that needs no more. [judgment]
NEGLIGIBLE_INTERPOLATION_DISTANCE = 1e-4
# Message-hops of all conditional runs together, at the default precision. [judgment]
CONDITIONAL_RUNS_HOPS = 1.2e8
# Buffer of an overloaded element in a conditional run, in messages or bursts. [judgment]
CAPPED_BUFFER_MESSAGES = 64
# Load from which a longer buffer is reduced to that. [judgment]
MIN_CAPPED_LOAD = 0.98
# Bound on an error of time-scale separation, relative to its diffusion estimate. [judgment]
TRANSIENT_ERROR_FACTOR = 2
# Relative error of a mean or a loss from effects that no other bound includes. [judgment]
MIN_SLOW_MODEL_ERROR = 0.002
# Relative error of a class's deviation from the fluid share of an overflow, since the conditional
# run measures that in a shortened and stationary buffer. [judgment]
OVERFLOW_SHARING_ERROR = 0.1
# Slow or rare events of the trial fluid run, and the most of the final one. [judgment]
MIN_FLUID_EVENTS = 2000
MAX_FLUID_EVENTS = 2e5
# Rates that the final fluid run computes, at the default precision. [judgment]
FLUID_RUN_COST = 3e7
# Events of a traffic class for the fluid run to represent it. [judgment]
MIN_FLUID_CLASS_EVENTS = 100
# Messages traced through the fluid backlogs: in all, and at least for each flow. [judgment]
FLUID_SAMPLE_COUNT = 6e5
MIN_FLUID_SAMPLES_PER_FLOW = 300

# Large overloaded buffers: checked by `python -m benchmarks.overload`

# A traffic intensity within this distance of 1 is critical. Beyond it, a queue relaxes within
# 20,000 messages at a variability of 1. [judgment]
CRITICAL_LOAD_MARGIN = 0.0101
# Error of an analytic load, per unit of the fraction of it that is lost upstream. [judgment]
UPSTREAM_LOSS_LOAD_ERROR = 0.25
# Messages from which a critical queue's buffer is reduced. [judgment]
MIN_CRITICAL_BUFFER_MESSAGES = 500
# Messages from which any other overloaded queue's buffer is reduced. [judgment]
MIN_SATURATED_BUFFER_MESSAGES = 2000
# A critical queue's reduced buffer, per unit of variability: it idles 0.5% of the time. [judgment]
CRITICAL_BUFFER_MESSAGES = 200
# A saturated queue's reduced buffer, in decay lengths: it is empty about exp(-12) as often as
# it is full. [judgment]
SATURATED_BUFFER_DECAY_LENGTHS = 12
# The same for an underloaded queue beside it, whose loss stays below exp(-35) = 6e-16. [judgment]
PROTECTED_BUFFER_DECAY_LENGTHS = 35
# Measured tilt from which a reduced buffer counts as never empty, or as never full. [judgment]
DECISIVE_TILT = 6
# Error of a diffusion wait in messages per unit of variability, at an empty buffer. It is 0.5 in
# M/G/1. [textbook]
EMPTY_BOUNDARY_ERROR_MESSAGES = 0.6
# The further error at a full buffer, and that of input spaced by an upstream link. [judgment]
FULL_BOUNDARY_ERROR_MESSAGES = 1.5
# Relative error of a path's sum of ingress waits, beyond their sampling error. [judgment]
WAIT_SUM_RELATIVE_ERROR = 0.05
# Weight of a critical queue's wait in a run's precision target, as it is not reported. [judgment]
CRITICAL_WAIT_PRECISION_WEIGHT = 5
# Relative error of the variance of the time to send a backlog. [judgment]
DISPERSION_ERROR = 0.2
# Correlation of the backlogs on one route, which hold partly the same messages. [judgment]
MAX_BACKLOG_CORRELATION = 0.5
# A normal quantile's error at score z is at most this times (1 + z^2) standard deviations, as it is
# for an exponential distribution. [judgment]
NORMAL_SHAPE_ERROR = 0.5
# Fraction of a mean's variance limit that is reserved for the error of omitted waits. [judgment]
OMITTED_WAIT_VARIANCE_FRACTION = 0.5
# Message-hops of the first round's channels, where buffers are reduced. [judgment]
MAX_REDUCED_CHANNEL_HOPS = 3e7
# Load at which the formulas give a saturated rate-limited link a wait of about one large imix
# message. [judgment]
RATE_LIMITED_EQUIVALENT_LOAD = 0.75

# Rare loss: checked by `python -m benchmarks.rare_loss coverage`

# Stations in the channel of one queue's overflow. [judgment]
MAX_OVERFLOW_STATIONS = 12
# Fraction of a queue's load for the previous element to be in its channel. [judgment]
MIN_UPSTREAM_FRACTION = 0.03
# The same for an element further upstream. [judgment]
MIN_DEEP_UPSTREAM_FRACTION = 0.2
# Independent loss bursts for a queue's loss to be taken from plain simulation alone. [judgment]
MIN_OBSERVED_LOSS_BURSTS = 200
# A queue whose loss could not exceed this is not sampled. [judgment]
MIN_SAMPLED_LOSS = 1e-12
# Queues that are sampled in one study. [judgment]
MAX_SAMPLED_QUEUES = 48
# Budget of importance sampling in message-hops, times the square of the target relative standard
# error: 6e7 at the default precision. [judgment]
IMPORTANCE_SAMPLING_WORK_FACTOR = 5.4e4
# Relative standard error at which the sampling of a queue stops, over `precision`. [judgment]
RARE_LOSS_ERROR_FACTOR = 3
# Upper bound on that error. It also suffices for a loss below MIN_PRECISE_LOSS. [judgment]
MAX_RARE_LOSS_ERROR = 0.1
# The smallest loss of a queue that gets the full precision. [judgment]
MIN_PRECISE_LOSS = 1e-10
# Effective trials with a loss for a sampled loss to have a two-sided interval. [judgment]
MIN_EFFECTIVE_TRIALS = 8
# Inflation of a sampled loss's standard error, since its weights are skewed. [judgment]
WEIGHT_SKEW_INFLATION = 1.2
# Relative error of a sampled loss, per unit of -ln(loss), if all of the queue's load passes
# elements that its channel omits. [judgment]
OMITTED_UPSTREAM_ERROR = 0.02
# Relative standard error of the baseline of a queue with upstream queues or several sources of
# different kinds, before any correction. [judgment]
BASELINE_LOSS_ERROR = 1.0

# Paired comparisons: checked by `python -m benchmarks.design coverage`

# Prior SD of the change in a path's residual, relative to the changes in its waits.
# [tuned: benchmarks.design coverage, on sndlib/polska; it now runs on sndlib/nobel-us]
RESIDUAL_CHANGE_SD = 0.1
# Pilot length of a comparison, relative to an estimate's. [judgment]
COMPARISON_PILOT_FACTOR = 4

# Failure screening

# Model error of an extrapolated mean delay, as a fraction of the summed absolute changes in the
# queues' waiting. The largest seen against paired pilots was 0.27, under bursts. [tuned]
EXTRAPOLATION_ERROR_FRACTION = 0.3
# Analytic blocking probability below which a pilot could not observe a loss. [judgment]
MAX_EXTRAPOLATED_BLOCKING = 1e-9
