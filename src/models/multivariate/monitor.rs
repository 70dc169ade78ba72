//! Scores a row against the channels' baselines, and updates them.

use bytemuck::cast_slice;

use super::bursts::{Jump, suppress_burst};
use super::channel::{
    Channel, INNOVATION, Observation, RESIDUAL, SMOOTHED, VALUE, VIEW_COUNT, select_quantile,
};
use super::distance::Distance;
use super::history::{History, select_channel};
use super::thresholds::{SIGNAL_COUNT, Thresholds};
use super::tuning::*;
use crate::error::all_finite;
use crate::numeric::clamp_min;

/// For each view, the factors on its signals' references; `None` disables a signal. They are larger
/// for the signals that one channel or a slow drift can dominate.
const REFERENCE_FACTORS: [[Option<f64>; SIGNAL_COUNT]; VIEW_COUNT] = [
    [Some(1.0), Some(4.0), None],
    [Some(1.0), Some(4.0), None],
    [Some(1.0), Some(4.0), Some(1.5)],
    [Some(8.0), Some(32.0), None],
];

const DISPLACEMENT_COUNT: usize = 2 * MAX_JITTER_STEPS + 1;

/// The fitted state. It does not depend on the user's threshold.
#[derive(Debug, Clone)]
pub struct Monitor {
    pub channels: Vec<Channel>,
    pub history: History,
    pub distances: [Distance; VIEW_COUNT],
    pub thresholds: [Thresholds; VIEW_COUNT],
    /// The number of anomalous steps in the current excursion, and of normal steps since the last.
    pub anomalous_count: u32,
    pub gap_steps: u32,
    /// A running mean of the fraction of steps that are anomalous.
    pub anomalous_fraction: f64,
    /// The decaying peak and the running mean of the largest ratio of an unsmoothed view.
    pub peak_ratio: f64,
    pub mean_ratio: f64,
    /// The last row's jump, if the next row decides whether it is a burst.
    pub pending_jump: Option<Jump>,
    pub observations: Vec<Observation>,
    /// The row that the workspace describes, and its assessment until the next update.
    pub assessed_row: Vec<f64>,
    pub cached_assessment: Option<Assessment>,
}

/// The result of comparing a row with the baselines.
#[derive(Debug, Clone, Copy, Default)]
pub struct Assessment {
    /// Above 1, the row is anomalous at the default threshold.
    pub severity: f64,
    pub observed_count: usize,
    ratios: [f64; VIEW_COUNT],
    measured: [[f64; 2]; VIEW_COUNT],
    /// Whether the row was compared with the baselines from before the last level shift.
    is_shift_reverted: bool,
    jump: Option<Jump>,
}

impl Monitor {
    pub fn new(channel_count: usize) -> Self {
        Self {
            channels: vec![Channel::default(); channel_count],
            history: History::new(channel_count),
            distances: std::array::from_fn(|_| Distance::new(channel_count)),
            thresholds: Default::default(),
            anomalous_count: 0,
            gap_steps: 0,
            anomalous_fraction: 0.0,
            peak_ratio: 0.0,
            mean_ratio: 0.0,
            pending_jump: None,
            observations: Vec::new(),
            assessed_row: Vec::new(),
            cached_assessment: None,
        }
    }

    /// Scores `row`. Only workspace is modified. An update after a score reuses the result.
    pub fn assess_row(&mut self, row: &[f64]) -> Assessment {
        if cast_slice::<f64, u64>(row) != cast_slice::<f64, u64>(&self.assessed_row) {
            row.clone_into(&mut self.assessed_row);
            self.cached_assessment = None;
        }
        let assessment = self.cached_assessment.unwrap_or_else(|| {
            let mut assessment = self.compute_assessment(row);
            if self.anomalous_count == 0 {
                (assessment.severity, assessment.jump) = suppress_burst(
                    assessment.severity,
                    self.pending_jump,
                    &self.observations,
                    &self.distances[INNOVATION],
                );
            }
            assessment
        });
        *self.cached_assessment.insert(assessment)
    }

    fn compute_assessment(&mut self, row: &[f64]) -> Assessment {
        let assessment = self.measure_row(row, false);
        let has_shifted = |channel: &Channel| channel.offset != channel.previous_offset;
        if assessment.severity <= 1.0 || !self.channels.iter().any(has_shifted) {
            return assessment;
        }
        // The end of a level shift that was accepted as the baseline is not another event.
        let reverted = self.measure_row(row, true);
        if reverted.severity <= 1.0 {
            reverted
        } else {
            self.measure_row(row, false)
        }
    }

    /// Sets `observations` to each channel's deviations from its baseline.
    fn observe_row(&mut self, row: &[f64], is_shift_reverted: bool) {
        let history = &self.history;
        let observe = |index: usize, cycles: [Option<&[f64]>; 3]| {
            let mut channel = self.channels[index];
            if is_shift_reverted {
                channel.offset = channel.previous_offset;
            }
            let mut past_values = select_channel(cycles, index);
            if history.period > 0.0 && past_values.iter().all(|value| value.is_nan()) {
                past_values = history.find_nearest_values(index);
            }
            channel.observe(row[index], past_values)
        };
        let cycles = history.get_past_cycles(0);
        self.observations.clear();
        self.observations
            .extend((0..row.len()).map(|index| observe(index, cycles)));
        let variances = &self.distances[RESIDUAL].variances;
        let is_large = |index: usize, deviation: f64| {
            deviation * deviation > MIN_JITTER_SCORE * MIN_JITTER_SCORE * variances[index]
        };
        let mut large_indices = (0..row.len())
            .filter(|&index| is_large(index, self.observations[index].residual))
            .peekable();
        if history.period == 0.0 || large_indices.peek().is_none() {
            return;
        }
        let displaced_cycles: [_; DISPLACEMENT_COUNT] = std::array::from_fn(|position| {
            history.get_past_cycles(position as isize - MAX_JITTER_STEPS as isize)
        });
        // One displacement for all channels preserves the correlations of their residuals.
        let mut costs = None;
        for index in large_indices {
            let residuals = displaced_cycles.map(|cycles| observe(index, cycles).residual);
            if is_displaced_edge(residuals, variances[index].sqrt()) {
                let costs = costs.get_or_insert([0.0; DISPLACEMENT_COUNT]);
                for (cost, residual) in costs.iter_mut().zip(residuals) {
                    *cost += (residual / residuals[MAX_JITTER_STEPS]).abs();
                }
            }
        }
        let candidates = costs.into_iter().flatten().zip(displaced_cycles);
        if let Some((_, cycles)) = candidates.min_by(|a, b| a.0.total_cmp(&b.0)) {
            for (index, observation) in self.observations.iter_mut().enumerate() {
                let displaced = observe(index, cycles);
                if !is_large(index, displaced.residual)
                    || displaced.residual.abs() < observation.residual.abs()
                {
                    *observation = displaced;
                }
            }
        }
    }

    fn measure_row(&mut self, row: &[f64], is_shift_reverted: bool) -> Assessment {
        self.observe_row(row, is_shift_reverted);
        let observations = self.observations.iter();
        let observed_count = observations
            .clone()
            .filter(|item| !item.residual.is_nan())
            .count();
        if observed_count == 0 {
            return Assessment::default();
        }
        let [value, residual, innovation, smoothed] = &mut self.distances;
        let channels = self.channels.iter().enumerate();
        let min_scales: Vec<f64> = self
            .channels
            .iter()
            .map(|channel| channel.resolution / TUNING.resolution_score)
            .collect();
        let measured = [
            value.measure(
                observations.clone().map(|item| item.value_deviation),
                &min_scales,
            ),
            residual.measure(observations.clone().map(|item| item.residual), &min_scales),
            innovation.measure(observations.map(|item| item.innovation), &min_scales),
            smoothed.measure(
                channels.map(|(index, channel)| {
                    channel.smooth_residual(residual.clip_deviation(index, TUNING.smoothing_clip))
                }),
                &min_scales,
            ),
        ];
        let (mut ratios, mut view_count) = ([0.0; VIEW_COUNT], 0);
        for (view, thresholds) in self.thresholds.iter().enumerate() {
            if thresholds.is_calibrated(self.history.period) {
                ratios[view] = thresholds.compute_ratio(
                    measured[view],
                    observed_count,
                    REFERENCE_FACTORS[view],
                );
                view_count += 1;
            }
        }
        // The smoothed view lags, and would otherwise stay high after a fault has ended.
        let (peak_ratio, mean_ratio) = self.advance_ratios(&ratios);
        if peak_ratio < mean_ratio {
            ratios[SMOOTHED] *= peak_ratio / mean_ratio;
        }
        let largest = ratios.into_iter().fold(0.0, clamp_min);
        let mean = ratios.iter().sum::<f64>() / f64::from(view_count.max(1));
        Assessment {
            severity: clamp_min(largest + TUNING.mean_ratio_weight * (mean - largest), 0.0),
            observed_count,
            ratios,
            measured,
            is_shift_reverted,
            jump: None,
        }
    }

    /// Returns `peak_ratio` and `mean_ratio` after a row with `ratios`.
    fn advance_ratios(&self, ratios: &[f64; VIEW_COUNT]) -> (f64, f64) {
        let ratio = ratios[..SMOOTHED].iter().copied().fold(0.0, clamp_min);
        // The minimum avoids subnormal numbers, which are slow.
        let ratio = clamp_min(ratio, f64::EPSILON);
        (
            clamp_min(TUNING.peak_decay * self.peak_ratio, ratio),
            self.mean_ratio + (ratio - self.mean_ratio) / SMOOTHING_MEMORY,
        )
    }

    /// Sets `contributions` to each channel's fraction of the last assessment.
    pub fn write_contributions(&self, assessment: &Assessment, contributions: &mut [f64]) {
        contributions.fill(0.0);
        for (distance, ratio) in self.distances.iter().zip(assessment.ratios) {
            if ratio > 0.0 {
                let parts =
                    (0..contributions.len()).map(|index| distance.compute_contribution(index));
                let weight =
                    (ratio * ratio) * (ratio * ratio) / clamp_min(parts.clone().sum(), 1e-100);
                contributions
                    .iter_mut()
                    .zip(parts)
                    .for_each(|(sum, part)| *sum += weight * part);
            }
        }
        let total: f64 = contributions.iter().sum();
        if total > 0.0 {
            contributions.iter_mut().for_each(|part| *part /= total);
        } else {
            contributions.fill(1.0 / self.channels.len() as f64);
        }
    }

    /// Updates the state with `row`, which must be the last one assessed.
    pub fn update(&mut self, row: &[f64], assessment: &Assessment) {
        self.cached_assessment = None;
        self.pending_jump = assessment.jump;
        if assessment.is_shift_reverted {
            self.channels
                .iter_mut()
                .for_each(|channel| channel.offset = channel.previous_offset);
        }
        let is_anomalous = assessment.severity > 1.0 || self.anomalous_count > 0;
        let has_period = self.history.period > 0.0;
        let values = self.channels.iter().zip(row).zip(&self.observations);
        let values = values.map(|((channel, value), observation)| {
            // The prediction carries the seasonal pattern across a long gap.
            let is_long_gap = value.is_nan() && channel.gap_steps as usize > 2 * MAX_JITTER_STEPS;
            if is_long_gap && has_period && channel.is_initialized() {
                channel.level + observation.seasonal
            } else {
                value - channel.offset
            }
        });
        self.history.push_row(values, is_anomalous);
        if assessment.observed_count > 0 {
            self.update_statistics(assessment);
        }
        for (index, channel) in self.channels.iter_mut().enumerate() {
            channel.record_value(row[index]);
            if row[index].is_nan() {
                continue;
            }
            if !channel.is_initialized() {
                channel.count += 1;
                if channel.is_initialized() {
                    let scale = channel.initialize(self.history.collect_channel(index));
                    self.distances
                        .iter_mut()
                        .for_each(|distance| distance.initialize_channel(index, scale));
                }
            }
        }
        let previous_lag = self.history.seasonal_lag;
        // A restart during an excursion would learn it as normal.
        if self.anomalous_count == 0 && self.history.detect_period() {
            self.restart_seasonal_views();
        } else if self.history.seasonal_lag != previous_lag {
            self.shift_cycle_levels(previous_lag);
        }
    }

    fn update_statistics(&mut self, assessment: &Assessment) {
        let is_anomalous = assessment.severity > 1.0;
        self.gap_steps = if is_anomalous {
            0
        } else {
            self.gap_steps.saturating_add(1)
        };
        self.anomalous_count = if self.gap_steps >= MAX_EVENT_GAP_STEPS {
            0
        } else {
            self.anomalous_count.saturating_add(is_anomalous.into())
        };
        let adaptation_steps =
            (self.history.row_count / 4).clamp(32, ADAPTATION_STEPS.into()) as u32;
        self.anomalous_fraction +=
            (f64::from(is_anomalous) - self.anomalous_fraction) / ANOMALOUS_FRACTION_MEMORY;
        (self.peak_ratio, self.mean_ratio) = self.advance_ratios(&assessment.ratios);
        let is_adapting = is_anomalous
            && (self.anomalous_count > adaptation_steps
                || self.anomalous_fraction > TUNING.max_anomalous_fraction);
        let is_learned =
            !is_anomalous || is_adapting || self.anomalous_count <= LEARNED_EVENT_STEPS;
        for (index, channel) in self.channels.iter_mut().enumerate() {
            let observation = self.observations[index];
            if observation.residual.is_nan() {
                continue;
            }
            let clip = |view: usize| self.distances[view].clip_deviation(index, UPDATE_CLIP);
            // A stale baseline of an uninvolved channel would prolong the excursion.
            let is_involved = |view: usize| {
                self.distances[view].compute_contribution(index)
                    >= TUNING.involved_score * TUNING.involved_score
            };
            if is_learned || ![RESIDUAL, SMOOTHED].into_iter().any(is_involved) {
                let scale = self.distances[RESIDUAL].measurement.scales[index];
                channel.update(
                    &Observation {
                        residual: clip(RESIDUAL),
                        value_deviation: clip(VALUE),
                        ..observation
                    },
                    UPDATE_CLIP * scale,
                );
            }
            channel.last_residual = observation.residual;
            channel.last_clipped_residual = clip(RESIDUAL);
            channel.smoothed_residual = self.distances[SMOOTHED].measurement.deviations[index];
        }
        for view in 0..VIEW_COUNT {
            self.thresholds[view].update(
                assessment.measured[view],
                assessment.observed_count,
                is_learned,
            );
            if is_adapting {
                self.distances[view].shorten_memory();
            }
            if is_learned {
                self.distances[view].update();
            }
        }
        if is_anomalous && self.anomalous_count.is_multiple_of(adaptation_steps) {
            self.accept_level_shifts(adaptation_steps as usize);
        }
    }

    /// Moves the baseline of each channel that has stayed away from it for `step_count` steps.
    fn accept_level_shifts(&mut self, step_count: usize) {
        for (index, channel) in self.channels.iter_mut().enumerate() {
            channel.previous_offset = channel.offset;
            let observation = &self.observations[index];
            let smoothed = &self.distances[SMOOTHED].measurement;
            if smoothed.deviations[index].abs() > SHIFT_SCORE * smoothed.scales[index] {
                // The median change over the last values removes the noise of the last residual.
                let mut values = self.history.collect_channel(index);
                values.retain(|value| !value.is_nan());
                let last_value = values.last().copied().unwrap_or_default();
                let start = values.len().saturating_sub(7);
                let shift = observation.residual
                    + (select_quantile(&mut values[start..], 0.5) - last_value);
                channel.offset += shift;
                channel.last_residual -= shift;
                (channel.smoothed_residual, channel.last_clipped_residual) = (0.0, 0.0);
                self.history.discard_recent(index, step_count);
            }
        }
    }

    /// Moves the cycle levels from `previous_lag` to the current lag. In a channel with a trend, the
    /// prediction would otherwise jump.
    fn shift_cycle_levels(&mut self, previous_lag: f64) {
        for (index, channel) in self.channels.iter_mut().enumerate() {
            let shifts = self.history.compute_cycle_shifts(index, previous_lag);
            for (level, shift) in channel.cycle_levels.iter_mut().zip(shifts) {
                *level += shift;
            }
        }
    }

    /// Discards the statistics of the residuals, which a new period changes.
    fn restart_seasonal_views(&mut self) {
        self.channels.iter_mut().for_each(Channel::reset_season);
        for view in [RESIDUAL, INNOVATION, SMOOTHED] {
            let restarted = Distance::new(self.channels.len());
            let previous = std::mem::replace(&mut self.distances[view], restarted);
            for (index, variance) in previous.variances.iter().enumerate() {
                self.distances[view].initialize_channel(index, variance.sqrt());
            }
            self.thresholds[view] = Thresholds::default();
        }
    }

    pub fn is_valid(&self) -> bool {
        let channel_count = self.channels.len();
        (1..=super::MAX_CHANNELS).contains(&channel_count)
            && self.history.channel_count == channel_count
            && all_finite(&[self.anomalous_fraction, self.peak_ratio, self.mean_ratio])
            && self
                .pending_jump
                .is_none_or(|jump| jump.is_valid(channel_count))
            && self.history.is_valid()
            && self.channels.iter().all(Channel::is_valid)
            && self
                .distances
                .iter()
                .all(|distance| distance.is_valid(channel_count))
            && self.thresholds.iter().all(Thresholds::is_valid)
    }

    pub fn memory_usage(&self) -> usize {
        let views = self.distances.iter().zip(&self.thresholds);
        size_of::<Self>()
            + self.channels.len() * (size_of::<Channel>() + size_of::<Observation>())
            + self.history.values.capacity() * size_of::<f64>()
            + self.history.anomaly_flags.capacity()
            + views
                .map(|(distance, thresholds)| {
                    distance.memory_usage() + thresholds.peaks.memory_usage()
                })
                .sum::<usize>()
    }
}

/// Whether consecutive seasonal predictions, which leave `residuals`, have a sharp edge that
/// explains the value. A job that starts slightly late is then no anomaly.
fn is_displaced_edge(residuals: [f64; DISPLACEMENT_COUNT], scale: f64) -> bool {
    let range = residuals.into_iter().fold(f64::MIN, f64::max)
        - residuals.into_iter().fold(f64::MAX, f64::min);
    let has_edge = residuals
        .array_windows()
        .any(|[a, b]| (a - b).abs() > clamp_min(range / 2.0, TUNING.min_edge_score * scale));
    let is_explained = |residual: &f64| 3.0 * residual.abs() < residuals[MAX_JITTER_STEPS].abs();
    has_edge && residuals.iter().any(is_explained)
}
