//! Scaling, imputation and range limits of the inputs.

use serde::{Deserialize, Serialize};

use super::Data;
use super::season::Season;
use super::statistics::{
    compute_autocorrelation, compute_fences, compute_mean, compute_quantile, compute_range,
    compute_variance, iterate_observed,
};

/// The logarithm is taken of at least this fraction of the input's mean.
const MIN_LOG_RATIO: f64 = 0.02;
/// The effect of a pooled input is known within this many of the panel's deviations of its mean.
const POOLED_RANGE_STDS: f64 = 2.5;
/// How many of its ranges an input may leave that range by, if its effect has full confidence.
const MAX_EXTRAPOLATION: f64 = 1.5;
/// An input is an outlier this many central ranges outside that range.
const INPUT_OUTLIER_RANGES: f64 = 5.0;
/// The number of rows, from that of an outlier on, that may show its effect.
const RESPONSE_ROW_COUNT: usize = 4;
const MAX_PERIODIC_IRREGULARITY: f64 = 0.2;

/// What the caller declares about a column of inputs.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct InputRole {
    /// The index of the effect that the column contributes to. The indicator columns of a
    /// categorical input are adjacent and share one.
    pub component: usize,
    /// Whether the values are unknown from the forecast origin on.
    pub is_past_only: bool,
}

/// The properties of an input that all series of a panel share, so that their coefficients compare.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InputScale {
    pub role: InputRole,
    mean: f64,
    /// The median standard deviation within a series, or the step of a flag; 0 if it never varies.
    pub unit: f64,
    /// The same for the logarithm; 0 if the input is not positive.
    pub log_unit: f64,
    /// The more frequent and the other value, if there are only two.
    pub flag_values: Option<[f64; 2]>,
}

impl InputScale {
    pub fn estimate_all(panel: &[Data], roles: &[InputRole]) -> Vec<Self> {
        let estimate = |(index, &role): (usize, &InputRole)| {
            let columns: Vec<&[f64]> = panel.iter().map(|data| data.get_input(index)).collect();
            Self::estimate(role, &columns)
        };
        roles.iter().enumerate().map(estimate).collect()
    }

    fn estimate(role: InputRole, columns: &[&[f64]]) -> Self {
        let values = columns.iter().flat_map(|column| iterate_observed(column));
        let (mean, flag_values) = (compute_mean(values.clone()), find_flag_values(values));
        let (mut stds, mut log_stds) = (Vec::new(), Vec::new());
        for column in columns {
            let (low, high) = compute_range(column.iter().copied());
            if high - low > 1e-12 * high.abs() {
                stds.push(compute_variance(column).sqrt());
                if low > 0.0 && flag_values.is_none() {
                    let logs: Vec<f64> = column.iter().map(|&value| libm::log(value)).collect();
                    log_stds.push(compute_variance(&logs).sqrt());
                }
            }
        }
        let is_positive = 10 * log_stds.len() >= 9 * stds.len();
        Self {
            role,
            mean,
            log_unit: f64::from(is_positive) * compute_quantile(log_stds, 0.5),
            unit: flag_values.map_or(compute_quantile(stds, 0.5), |[a, b]| (a - b).abs()),
            flag_values,
        }
    }
}

/// Marks an extreme value of an input as missing if `values` show no response, as with a typo.
/// It would otherwise determine the input's scale and its coefficient.
pub fn mask_ineffective_outliers(column: &mut [f64], values: &[f64]) {
    let history = &mut column[..values.len()];
    let (input_limits, limits) = (
        compute_fences(history, INPUT_OUTLIER_RANGES),
        compute_fences(values, 1.0),
    );
    for (row, input) in history.iter_mut().enumerate() {
        let mut responses =
            iterate_observed(&values[row..values.len().min(row + RESPONSE_ROW_COUNT)]);
        if input_limits.start() < input_limits.end()
            && !input_limits.contains(input)
            && responses.all(|value| limits.contains(&value))
        {
            *input = f64::NAN;
        }
    }
}

/// Returns the more frequent and the other of `values`, if there are exactly two.
pub fn find_flag_values(values: impl Iterator<Item = f64> + Clone) -> Option<[f64; 2]> {
    let (mean, (low, high)) = (compute_mean(values.clone()), compute_range(values.clone()));
    let is_flag = low < high
        && values
            .into_iter()
            .all(|value| value == low || value == high);
    is_flag.then_some(if mean - low <= high - mean {
        [low, high]
    } else {
        [high, low]
    })
}

/// The model of one input of one series.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InputModel {
    pub scale: InputScale,
    /// The value at which the effect is 0.
    centre: f64,
    pub std: f64,
    range: (f64, f64),
    /// `range`, extended by the usual variation within the panel's series.
    pooled_range: (f64, f64),
    /// The fraction of `range` by which the effect extrapolates beyond each of its ends.
    pub extrapolation_limit: f64,
    period: f64,
    phase_means: Vec<f64>,
    /// The lag-1 autocorrelation and the relative variance of the deviations from `phase_means`.
    autocorrelation: f64,
    irregular_fraction: f64,
}

/// The range to which an input is limited.
#[derive(Clone, Copy)]
pub enum Limits {
    Own,
    Pooled,
}

/// An input without gaps, limited to the range in which its effect is known.
pub struct PreparedInput {
    pub values: Vec<f64>,
    /// The fraction of the input's variance that is unknown at each row.
    pub unknown_fractions: Vec<f64>,
    /// How far each original value lies outside the known range, in units of that range.
    pub excesses: Vec<f64>,
}

impl InputModel {
    pub fn fit(scale: &InputScale, data: &Data, index: usize, is_pooled: bool) -> Self {
        let column = match iterate_observed(data.get_input(index)).next() {
            Some(_) => data.get_input(index),
            None => &[scale.mean],
        };
        let (mean, variance) = (
            compute_mean(column.iter().copied()),
            compute_variance(column),
        );
        let margin = f64::from(is_pooled) * POOLED_RANGE_STDS * scale.unit;
        let known_values = scale.flag_values.unwrap_or([mean - margin, mean + margin]);
        let season = Season::select(column, data.periods, data.first_step);
        let deviations = season.subtract_means(column);
        Self {
            scale: scale.clone(),
            centre: scale.flag_values.map_or(mean, |values| values[0]),
            std: variance.sqrt(),
            range: compute_range(column.iter().copied()),
            pooled_range: compute_range(column.iter().copied().chain(known_values)),
            extrapolation_limit: MAX_EXTRAPOLATION,
            period: season.period,
            phase_means: season.compute_means(column),
            autocorrelation: compute_autocorrelation(&deviations, 1).clamp(0.0, 1.0),
            irregular_fraction: (compute_variance(&deviations) + 1e-300) / (variance + 1e-300),
        }
    }

    /// Imputes each NaN by the decay of the last deviation from the mean of its phase.
    pub fn prepare(&self, column: &[f64], first_step: i64, limits: Limits) -> PreparedInput {
        let season = Season::new(self.period, first_step, column.len());
        let (low, high) = match limits {
            Limits::Own => self.range,
            Limits::Pooled => self.pooled_range,
        };
        let margin = self.extrapolation_limit * (high - low);
        let (mut deviation, mut correlation) = (0.0, 0.0);
        let impute = |(&value, &phase): (&f64, &usize)| {
            let (mean, value) = (
                self.phase_means[phase],
                value.clamp(low - margin, high + margin),
            );
            if !value.is_nan() {
                (deviation, correlation) = (value - mean, 1.0);
                return (value, 0.0);
            }
            correlation *= self.autocorrelation;
            let unknown_fraction = self.irregular_fraction * (1.0 - correlation * correlation);
            (mean + correlation * deviation, unknown_fraction)
        };
        let (values, unknown_fractions) = column.iter().zip(&season.phases).map(impute).unzip();
        let compute_excess =
            |value: &f64| (low - value).max(value - high).max(0.0) / (high - low + 1e-200);
        PreparedInput {
            values,
            unknown_fractions,
            excesses: column.iter().map(compute_excess).collect(),
        }
    }

    /// Returns whether the season explains the input, so that it may explain the target's season.
    pub fn is_periodic(&self) -> bool {
        self.irregular_fraction < MAX_PERIODIC_IRREGULARITY
    }

    pub fn standardize(&self, value: f64) -> f64 {
        (value - self.centre) / self.scale.unit
    }

    pub fn standardize_log(&self, value: f64) -> f64 {
        match self.centre > 0.0 {
            true => libm::log((value / self.centre).max(MIN_LOG_RATIO)) / self.scale.log_unit,
            false => 0.0,
        }
    }
}
