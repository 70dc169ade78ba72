//! Detects seasonal periods as harmonic combs in the periodogram.
//!
//! Candidates are calendar periods, the strongest spectral lines and the autocorrelation peaks. The
//! best candidate is refined and tested, its pattern is subtracted, and the search repeats, so a
//! weekly period is detected after the daily one. A long series is then searched again in block
//! means, for longer periods. See docs/methods/forecaster.md for the rationale.

mod blocks;
pub mod calendar;
mod evidence;
mod guess;
mod jitter;
mod prepare;
mod refine;
mod spectrum;
#[cfg(test)]
mod sweep;
#[cfg(test)]
mod tests;

use crate::numeric::lanes::dot;
use blocks::{compute_block_means, select_block_len};
use calendar::{CALENDAR_PERIODS, COMMON_PERIODS, DAYS_PER_YEAR, MINUTES_PER_DAY};
use evidence::{Evidence, compute_evidence};
pub use guess::{adjust_for_leap_weeks, guess_calendar_period};
use jitter::is_timing_jitter;
use prepare::{
    clip_outliers, count_effective_events, is_sparse, prewhiten_signal, subtract_season,
};
use refine::{Estimate, refine_period};
use spectrum::{
    Background, Periodogram, compute_autocovariance, compute_vertex_offset, find_peaks,
};

/// The maximum number of periods returned.
pub const MAX_SEASONS: usize = 3;
/// The number of most recent values analysed. A period must be at most half of it.
pub const MAX_WINDOW_LEN: usize = 32_768;
/// The number of most recent values analysed at full resolution.
const FULL_RESOLUTION_LEN: usize = 8192;
/// A longer series is also searched in block means.
const MIN_LEN_FOR_BLOCKS: usize = 4096;
/// The minimum period that is detected in block means, in blocks.
const MIN_BLOCKS_PER_PERIOD: f64 = 8.0;

/// Below this cycle count, the harmonics are too dense to estimate the noise between them.
const MIN_CYCLES_FOR_BACKGROUND: f64 = 12.0;

/// Returns up to three periods in ascending order. `values` is chronological, with NaN if missing.
pub fn find_periods(values: &[f64]) -> Vec<f64> {
    find_periods_with_priors(values, &[], &[])
}

/// Like `find_periods`, but `fixed_periods` are always included, and `active_periods` have a lower
/// evidence threshold.
pub fn find_periods_with_priors(
    values: &[f64],
    fixed_periods: &[f64],
    active_periods: &[f64],
) -> Vec<f64> {
    let mut periods = find_short_periods(values, fixed_periods, active_periods);
    if values.len() > MIN_LEN_FOR_BLOCKS && periods.len() < MAX_SEASONS {
        let window = &values[values.len().saturating_sub(MAX_WINDOW_LEN)..];
        let longest = periods.iter().copied().reduce(f64::max);
        let block_len = select_block_len(window.len(), longest.unwrap_or(MINUTES_PER_DAY));
        let means = compute_block_means(window, block_len);
        if let Some(mut search) = PeriodSearch::new(&means, block_len, active_periods) {
            search.min_period = MIN_BLOCKS_PER_PERIOD.max(1.5 * longest.unwrap_or(0.0) / block_len);
            search.extend_periods(&mut periods, fixed_periods);
        }
    }
    periods.sort_by(f64::total_cmp);
    periods
}

/// Like `find_periods_with_priors`, without the search in block means, which also finds weak cycles.
pub fn find_short_periods(
    values: &[f64],
    fixed_periods: &[f64],
    active_periods: &[f64],
) -> Vec<f64> {
    let mut periods = fixed_periods.to_vec();
    let recent_values = &values[values.len().saturating_sub(FULL_RESOLUTION_LEN)..];
    if let Some(search) = PeriodSearch::new(recent_values, 1.0, active_periods) {
        search.extend_periods(&mut periods, fixed_periods);
    }
    periods.sort_by(f64::total_cmp);
    periods
}

/// Returns the history length that suits `periods`: four cycles of the longest one, or of the
/// calendar period that encloses it, up to `MAX_WINDOW_LEN`.
pub fn compute_window_len(periods: &[f64]) -> usize {
    let longest = periods.iter().copied().fold(0.0, f64::max);
    let enclosing = calendar::get_enclosing_period(longest).unwrap_or(longest);
    MAX_WINDOW_LEN.min((4.0 * enclosing) as usize)
}

/// Removes the floating-point error of a conversion between steps and blocks.
fn snap_to_integer(period: f64) -> f64 {
    match period.round() {
        rounded if (period - rounded).abs() < 1e-9 * period => rounded,
        _ => period,
    }
}

/// Returns whether `shorter` is only a harmonic of `longer`: true for half a year and a year,
/// false for a day and a week.
fn is_harmonic(shorter: f64, longer: f64) -> bool {
    is_multiple(longer, shorter)
        && (longer / shorter < 4.5 || shorter < 3.5 || shorter.fract() != 0.0)
}

/// Holidays on a fixed weekday bias a yearly period in daily data towards a multiple of 7.
fn is_near_whole_years(period: f64) -> bool {
    let years = (period / DAYS_PER_YEAR).round();
    period != 365.0 && years > 0.0 && (period - years * DAYS_PER_YEAR).abs() < 8.5
}

/// Returns whether `longer` is close to 2 or more times `shorter`.
fn is_multiple(longer: f64, shorter: f64) -> bool {
    let ratio = longer / shorter;
    ratio > 1.5 && (ratio - ratio.round()).abs() < 0.02
}

/// A search at one resolution. Its periods are in blocks of `block_len` steps.
struct PeriodSearch {
    /// The residual after subtracting the patterns of `detected_periods`.
    signal: Vec<f64>,
    block_len: f64,
    min_period: f64,
    common_periods: Vec<f64>,
    calendar_periods: Vec<f64>,
    active_periods: Vec<f64>,
    detected_periods: Vec<f64>,
    /// The fraction of the noise variance that remains after those subtractions.
    noise_fraction: f64,
}

impl PeriodSearch {
    /// Returns None if `values` is too short or exactly linear. `active_periods` are in steps.
    fn new(values: &[f64], block_len: f64, active_periods: &[f64]) -> Option<Self> {
        let convert_to_blocks = |periods: &[f64]| {
            let convert = |period: &f64| snap_to_integer(period / block_len);
            periods.iter().map(convert).collect()
        };
        Some(Self {
            signal: prewhiten_signal(values)?,
            block_len,
            min_period: 2.0,
            common_periods: convert_to_blocks(&COMMON_PERIODS),
            calendar_periods: convert_to_blocks(&CALENDAR_PERIODS),
            active_periods: convert_to_blocks(active_periods),
            detected_periods: Vec::new(),
            noise_fraction: 1.0,
        })
    }

    /// Adds the periods that remain once `periods` are subtracted, and removes their harmonics,
    /// except `fixed_periods`. Both are in steps.
    fn extend_periods(mut self, periods: &mut Vec<f64>, fixed_periods: &[f64]) {
        let (signal, mut is_clipped) = (self.signal.clone(), false);
        for period in periods.iter() {
            self.subtract_period(snap_to_integer(period / self.block_len));
        }
        while periods.len() < MAX_SEASONS && self.detected_periods.len() < 2 * MAX_SEASONS {
            let Some(period) = self.find_next_period() else {
                // Bursts may mask a pattern in the other blocks, so search once more without them.
                // At full resolution, that would double the cost for every heavy-tailed series.
                if is_clipped || self.block_len == 1.0 || !is_sparse(&self.signal) {
                    break;
                }
                clip_outliers(&mut self.signal);
                is_clipped = true;
                continue;
            };
            let fits_jitter = |&divisor: &f64| {
                is_multiple(period, divisor)
                    && is_timing_jitter(&signal, &self.signal, divisor, period)
            };
            // Block means may contain aliases of a shorter pattern, at any frequency.
            let may_be_alias =
                self.block_len > 1.0 && !periods.is_empty() && !self.is_calendar_period(period);
            if may_be_alias || self.detected_periods.iter().any(fits_jitter) {
                break;
            }
            self.subtract_period(period);
            let period = match snap_to_integer(period * self.block_len) {
                period if periods.contains(&7.0) && is_near_whole_years(period) => DAYS_PER_YEAR,
                period => period,
            };
            if periods.contains(&period) {
                break;
            }
            periods.retain(|&shorter| {
                fixed_periods.contains(&shorter) || !is_harmonic(shorter, period)
            });
            periods.push(period);
        }
    }

    fn signal_len(&self) -> f64 {
        self.signal.len() as f64
    }

    fn subtract_period(&mut self, period: f64) {
        if (2.0..=self.signal_len() / 2.0).contains(&period) {
            self.signal = subtract_season(&self.signal, period);
            self.noise_fraction *= 1.0 - period / self.signal_len();
            self.detected_periods.push(period);
        }
    }

    /// Returns whether `period` is in the calendar, or is a week of a detected period.
    fn is_calendar_period(&self, period: f64) -> bool {
        self.calendar_periods.contains(&period)
            || self.detected_periods.iter().any(|day| period == 7.0 * day)
    }

    /// Returns the evidence required for `period`. Like true evidence, it grows with the
    /// signal length.
    fn compute_threshold(&self, period: f64) -> f64 {
        let log_len = libm::log(self.signal_len());
        let min_threshold = 1.5 * log_len - 2.3;
        let threshold = if self.common_periods.contains(&period) {
            min_threshold
        } else if self.is_calendar_period(period) {
            min_threshold + 3.0
        } else {
            (min_threshold + 3.0 + 0.7 * log_len)
                * if self.detected_periods.is_empty() {
                    1.0
                } else {
                    1.4
                }
        };
        if self.active_periods.contains(&period) {
            0.7 * threshold
        } else {
            threshold
        }
    }

    /// Rejects periods out of range, and sidebands that a drifting pattern leaves around the
    /// harmonics of a detected period.
    fn is_admissible(&self, period: f64) -> bool {
        let is_sideband = |&other: &f64| {
            let harmonic = (other / period).round();
            let distance = (1.0 / period - harmonic / other).abs() * self.signal_len();
            let is_resolved = harmonic <= 4.0 || self.signal_len() > 8.0 * other;
            (period - other).abs() < other / 8.0
                || (harmonic >= 1.0
                    && is_resolved
                    && distance < f64::max(2.0, 0.04 * self.signal_len() / other))
        };
        (self.min_period..=self.signal_len() / 2.0).contains(&period)
            && !self.detected_periods.iter().any(is_sideband)
    }

    /// Returns the candidate periods, and the lag with the highest autocorrelation.
    fn generate_candidates(
        &self,
        periodogram: &Periodogram,
        background: &Background,
    ) -> (Vec<f64>, f64) {
        let mut candidates = [
            &self.common_periods[..],
            &self.calendar_periods,
            &self.active_periods,
        ]
        .concat();
        candidates.extend(self.detected_periods.iter().map(|day| 7.0 * day));
        let ratios = periodogram.compute_noise_ratios(background);
        let min_bin = (1.7 * periodogram.fft_len() / self.signal_len()) as usize;
        for bin in find_peaks::<3>(&ratios, min_bin..ratios.len() - 1) {
            let amplitudes =
                [bin - 1, bin, bin + 1].map(|index| f64::from(periodogram.power[index]).sqrt());
            let line_period =
                periodogram.fft_len() / (bin as f64 + compute_vertex_offset(amplitudes));
            // The spectral line may be any of the first three harmonics.
            candidates.extend([
                line_period.min(self.signal_len() / 2.0),
                2.0 * line_period,
                3.0 * line_period,
            ]);
        }
        let lags: Vec<usize> = find_peaks::<3>(
            &compute_autocovariance(&ratios),
            3..self.signal.len() / 2 + 1,
        )
        .collect();
        for &lag in &lags {
            candidates.extend([1.0, 2.0, 3.0].map(|multiple| lag as f64 / multiple));
        }
        candidates.retain(|&period| self.is_admissible(period));
        candidates.sort_by(f64::total_cmp);
        candidates.dedup();
        (candidates, lags.first().map_or(0.0, |&lag| lag as f64))
    }

    fn find_next_period(&self) -> Option<f64> {
        if dot(&self.signal, &self.signal) < 1e-3 * self.signal_len() {
            return None;
        }
        let periodogram = Periodogram::new(&self.signal);
        let test_candidate = |(coarse_period, initial_evidence): (f64, Evidence)| {
            let mut estimate = refine_period(&self.signal, coarse_period, &initial_evidence);
            if (self.signal_len() / estimate.period - self.signal_len() / coarse_period).abs()
                > 0.03
            {
                // The coarse period left part of the pattern in the noise, which
                // inflated the error.
                let refined_period = estimate.period.clamp(2.0, self.signal_len() / 2.0);
                estimate = refine_period(
                    &self.signal,
                    refined_period,
                    &compute_evidence(
                        &periodogram,
                        &self.estimate_residual_noise(refined_period),
                        refined_period,
                        &self.detected_periods,
                    ),
                );
            }
            let period = self.round_period(&estimate);
            let noise = self
                .is_admissible(period)
                .then(|| self.estimate_residual_noise(period))?;
            let evidence_nats =
                compute_evidence(&periodogram, &noise, period, &self.detected_periods).nats;
            let nats = evidence_nats.min(self.compute_max_evidence(&periodogram, period));
            (nats > self.compute_threshold(period)).then(|| {
                let period = self.reduce_to_fundamental(&periodogram, &noise, period);
                self.find_day_in_week(&periodogram, &noise, period)
                    .or_else(|| self.find_dominant_divisor(&periodogram, period))
                    .unwrap_or(period)
            })
        };
        self.screen_candidates(&periodogram)
            .into_iter()
            .take(2)
            .find_map(test_candidate)
    }

    /// Estimates the noise spectrum after subtracting the pattern of `period`.
    fn estimate_residual_noise(&self, period: f64) -> Background {
        let residual = Periodogram::new(&subtract_season(&self.signal, period));
        residual.estimate_background(
            false,
            self.noise_fraction * (1.0 - period / self.signal_len()),
        )
    }

    /// Returns the candidates that pass screening, in descending order of priority.
    fn screen_candidates(&self, periodogram: &Periodogram) -> Vec<(f64, Evidence)> {
        let background = periodogram.estimate_background(true, self.noise_fraction);
        let (candidates, best_lag) = self.generate_candidates(periodogram, &background);
        let screen = |period| {
            let screening =
                compute_evidence(periodogram, &background, period, &self.detected_periods);
            (
                screening.nats / self.compute_threshold(period),
                period,
                screening,
            )
        };
        let mut screened: Vec<_> = candidates.into_iter().map(screen).collect();
        screened.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut shortlist = Vec::new();
        for (position, (threshold_ratio, period, mut candidate_evidence)) in
            screened.into_iter().enumerate()
        {
            // Dense harmonics inflate the background estimate, which can mask them.
            if self.signal_len() < MIN_CYCLES_FOR_BACKGROUND * period {
                if !((position < 3 && threshold_ratio > 0.15)
                    || period == best_lag
                    || self.common_periods.contains(&period))
                {
                    continue;
                }
                candidate_evidence = compute_evidence(
                    periodogram,
                    &self.estimate_residual_noise(period),
                    period,
                    &self.detected_periods,
                );
            }
            // The threshold is relaxed, since a small error in the period reduces its evidence.
            if candidate_evidence.nats > 0.6 * self.compute_threshold(period) {
                shortlist.push((period, candidate_evidence));
            }
        }
        shortlist.sort_by(|a, b| {
            self.compute_priority(b.0, b.1.nats)
                .total_cmp(&self.compute_priority(a.0, a.1.nats))
        });
        shortlist
    }

    /// Returns a divisor of `period` if the other harmonics add no significant
    /// evidence, else `period`.
    fn reduce_to_fundamental(
        &self,
        periodogram: &Periodogram,
        noise: &Background,
        period: f64,
    ) -> f64 {
        let compute_nats = |period: f64, excluded: &[f64]| {
            compute_evidence(periodogram, noise, period, excluded).nats
        };
        let total_nats = compute_nats(period, &self.detected_periods);
        for divisor in [2.0, 3.0, 5.0, 7.0].map(|factor| period / factor) {
            if self.is_admissible(divisor)
                && compute_nats(divisor, &self.detected_periods) > 0.5 * total_nats
            {
                let has_higher_prior = self.common_periods.contains(&period)
                    && !self.common_periods.contains(&divisor);
                let required_nats = if has_higher_prior {
                    0.5
                } else {
                    self.compute_threshold(period).min(0.2 * total_nats)
                };
                // The residual of the longer pattern can still be detected in the next iteration.
                let dominates = periodogram.sum_harmonic_power(divisor)
                    > 0.85 * periodogram.sum_harmonic_power(period);
                // The divisor's pattern is subtracted, since its lines leak into the other harmonics.
                let compute_remaining_nats = || {
                    let residual = Periodogram::new(&subtract_season(&self.signal, divisor));
                    let excluded = [&self.detected_periods[..], &[divisor]].concat();
                    compute_evidence(&residual, noise, period, &excluded).nats
                };
                if (dominates && !has_higher_prior) || compute_remaining_nats() < required_nats {
                    let estimate = refine_period(
                        &self.signal,
                        divisor,
                        &compute_evidence(periodogram, noise, divisor, &self.detected_periods),
                    );
                    // An imprecise estimate may round back up to `period`, causing
                    // infinite recursion.
                    let shorter = self.round_period(&estimate).max(2.0);
                    return match shorter < period {
                        true => self.reduce_to_fundamental(periodogram, noise, shorter),
                        false => period,
                    };
                }
            }
        }
        period
    }

    /// Penalizes long periods, since a multiple of a period contains all of its harmonics.
    fn compute_priority(&self, period: f64, nats: f64) -> f64 {
        let cycle_ratio = self
            .detected_periods
            .iter()
            .map(|other| period / other)
            .find(|ratio| ratio.fract() == 0.0 && *ratio <= 7.0);
        let prior = if self.common_periods.contains(&period) {
            1.3
        } else if self.calendar_periods.contains(&period) {
            1.15
        } else {
            1.0
        };
        prior * nats / cycle_ratio.unwrap_or(period).max(24.0).sqrt()
    }

    /// Returns the most probable of the calendar periods, the nearest integer and the raw estimate.
    fn round_period(&self, estimate: &Estimate) -> f64 {
        // The cost is a Student's t negative log-likelihood plus a prior penalty, in nats.
        let compute_cost = |period: f64, penalty: f64| {
            let distance = (period - estimate.period) / estimate.error;
            (
                period,
                10.0 * libm::log1p(distance * distance / 20.0) + penalty,
            )
        };
        let integer_penalty = 2.0 + libm::log(estimate.period);
        let is_near = |period: &f64| (period / estimate.period - 1.0).abs() < 0.025;
        let calendar_costs = self
            .common_periods
            .iter()
            .chain(&self.calendar_periods)
            .copied()
            .filter(is_near)
            .map(|period| {
                let penalty = if self.common_periods.contains(&period) {
                    0.0
                } else {
                    1.5
                };
                compute_cost(period, penalty)
            });
        let weekly_costs = self
            .detected_periods
            .iter()
            .map(|day| compute_cost(7.0 * day, -4.0));
        let active_costs = self.active_periods.iter().map(|&period| {
            compute_cost(
                period,
                integer_penalty + if period.fract() == 0.0 { -1.0 } else { 2.0 },
            )
        });
        let whole_steps = (estimate.period * self.block_len).round();
        let other_costs = [
            compute_cost(
                snap_to_integer(whole_steps / self.block_len),
                integer_penalty,
            ),
            (estimate.period, integer_penalty + 5.0),
        ];
        let best = calendar_costs
            .chain(weekly_costs)
            .chain(active_costs)
            .chain(other_costs)
            .min_by(|a, b| a.1.total_cmp(&b.1));
        best.map_or(estimate.period, |(period, _)| period)
    }

    /// Bounds the evidence of a sparse signal: each phase-aligned event contributes ln `period`.
    fn compute_max_evidence(&self, periodogram: &Periodogram, period: f64) -> f64 {
        if !is_sparse(&self.signal) {
            return f64::INFINITY;
        }
        let sum_of_squares = dot(&self.signal, &self.signal);
        let aligned_fraction = (periodogram.sum_harmonic_power(period) / (period / 2.0).floor()
            * self.signal_len()
            / sum_of_squares
            - 1.0)
            / (self.signal_len() / period - 1.0);
        count_effective_events(&self.signal) * aligned_fraction * libm::log(period)
    }

    /// Returns the day if `period` is a week and the day is significant by itself. The next
    /// iteration then detects the week in the residual.
    fn find_day_in_week(
        &self,
        periodogram: &Periodogram,
        noise: &Background,
        period: f64,
    ) -> Option<f64> {
        let day_in_steps = calendar::get_daily_period(snap_to_integer(period * self.block_len))?;
        let day = snap_to_integer(day_in_steps / self.block_len);
        let nats = compute_evidence(periodogram, noise, day, &self.detected_periods).nats;
        (self.is_admissible(day) && nats > self.compute_threshold(day)).then_some(day)
    }

    /// Finds a much shorter divisor of `period` that holds a large fraction of its harmonic power.
    fn find_dominant_divisor(&self, periodogram: &Periodogram, period: f64) -> Option<f64> {
        let divisors = (5..=period as u32 / 4)
            .take(60)
            .map(|cycle_count| period / f64::from(cycle_count));
        let total_power = periodogram.sum_harmonic_power(period);
        divisors
            .filter(|&divisor| divisor.fract() == 0.0 && self.is_admissible(divisor))
            .find(|&divisor| periodogram.sum_harmonic_power(divisor) > 0.4 * total_power)
    }
}
