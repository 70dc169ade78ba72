//! The autoregressive filter that removes level, season and autocorrelation from both sides of the
//! regression. Without it, any input that trends with the target would appear significant.

use super::find_daily_period;
use super::matrix::Matrix;
use super::ridge::Posterior;
use super::season::Season;
use super::statistics::{
    compute_autocorrelation, compute_decay_rate, compute_mean, compute_quantile, iterate_observed,
};

const FEATURE_COUNT: usize = 7;
/// The half-lives of the running levels, in steps or, with a daily period, in multiples of `delay`.
const LEVEL_HALF_LIVES: [f64; 2] = [2.0, 12.0];
/// The half-life of the running mean of each phase, in cycles.
const SEASON_HALF_LIFE: f64 = 3.0;
/// The `delay` of a series with a daily period, in days.
const DAILY_DELAY: f64 = 0.25;
/// The filter starts from the mean of this many values.
const INITIAL_VALUE_COUNT: usize = 6;
/// The prior variance of each coefficient.
const COEFFICIENT_VARIANCE: f64 = 0.25;

pub struct Whitener {
    pub season: Season,
    is_observed: Vec<bool>,
    /// The lag of the newest value that the filter uses. Series with a daily period are forecast
    /// many steps ahead, and a lag of 1 would give all weight to their fastest variation.
    delay: usize,
    /// The shortest and the longest seasonal lag; 0 if absent.
    seasonal_lags: [usize; 2],
    coefficients: [f64; FEATURE_COUNT],
}

impl Whitener {
    /// Fits the filter to `residuals`, which are NaN where the target is missing.
    pub fn fit(residuals: &[f64], periods: &[f64], first_step: i64) -> Self {
        let count = iterate_observed(residuals).count();
        let mut lags = (periods.iter().map(|period| period.round() as usize))
            .filter(|&lag| 5 * lag <= 4 * count);
        let daily_period = find_daily_period(periods, count);
        let mut whitener = Self {
            season: Season::select(residuals, periods, first_step),
            is_observed: residuals.iter().map(|value| !value.is_nan()).collect(),
            delay: daily_period.map_or(1, |period| (period * DAILY_DELAY).ceil() as usize),
            seasonal_lags: [lags.next().unwrap_or(0), lags.next_back().unwrap_or(0)],
            // Until the fit, a missing value is imputed by the fast running level.
            coefficients: std::array::from_fn(|index| f64::from(index == 1)),
        };
        let centred = winsorize(whitener.season.subtract_means(residuals));
        let mut columns: [_; FEATURE_COUNT + 1] =
            std::array::from_fn(|_| Vec::with_capacity(count));
        whitener.run_filter(&centred, |features, value, _| {
            if !value.is_nan() {
                for (column, &feature) in columns.iter_mut().zip(features.iter().chain([&value])) {
                    column.push(feature);
                }
            }
        });
        let gram = Matrix::from_columns(&columns, 0..count);
        // The variance of the differences bounds that of the innovations.
        let difference_sum =
            gram[(0, 0)] + gram[(FEATURE_COUNT, FEATURE_COUNT)] - 2.0 * gram[(0, FEATURE_COUNT)];
        let square_sum = gram[(FEATURE_COUNT, FEATURE_COUNT)];
        let noise_variance = difference_sum.clamp(1e-6 * square_sum, square_sum) / count as f64;
        let variances = [COEFFICIENT_VARIANCE; FEATURE_COUNT];
        let products = gram.row(FEATURE_COUNT);
        let posterior = Posterior::new(&gram, products, &variances, noise_variance + 1e-200);
        whitener.coefficients.copy_from_slice(&posterior.means);
        whitener
    }

    /// Returns the centred innovations of `column`, with NaN where the target is missing.
    pub fn whiten(&self, column: &[f64]) -> Vec<f64> {
        let mask = |(&value, &is_observed): (&f64, &bool)| match is_observed {
            true => value,
            false => f64::NAN,
        };
        let masked: Vec<f64> = column.iter().zip(&self.is_observed).map(mask).collect();
        let mut innovations = Vec::with_capacity(masked.len());
        self.run_filter(
            &self.season.subtract_means(&masked),
            |_, value, prediction| {
                innovations.push(value - prediction);
            },
        );
        let mean = compute_mean(innovations.iter().copied());
        innovations.iter_mut().for_each(|value| *value -= mean);
        innovations
    }

    /// Returns how many rows of `innovations` carry the information of one independent row.
    pub fn estimate_redundancy(&self, innovations: &[f64]) -> f64 {
        let correlations = (1..self.delay).map(|lag| compute_autocorrelation(innovations, lag));
        (1.0 + 2.0 * correlations.sum::<f64>()).max(1.0)
    }

    /// Calls `visit` with the features, the value and the prediction of each row.
    #[inline(always)]
    fn run_filter(&self, values: &[f64], mut visit: impl FnMut(&[f64; FEATURE_COUNT], f64, f64)) {
        let [short_lag, long_lag] = self.seasonal_lags;
        let rates = LEVEL_HALF_LIVES.map(|steps| compute_decay_rate(steps * self.delay as f64));
        let season_rate = compute_decay_rate(SEASON_HALF_LIFE);
        let initial = compute_mean(iterate_observed(values).take(INITIAL_VALUE_COUNT));
        let padding = short_lag.max(long_lag) + self.delay;
        let mut filled = vec![initial; padding + values.len()];
        let (mut levels, mut profile) = ([initial; 2], vec![initial; short_lag.max(1)]);
        let mut phase = 0;
        // No imputation may leave the observed range, which an unstable filter would otherwise do.
        let limit = iterate_observed(values).fold(0.0, |limit, value| value.abs().max(limit));
        for (row, &value) in (padding..).zip(values) {
            let newest = filled[row - self.delay];
            for (level, rate) in levels.iter_mut().zip(rates) {
                *level += rate * (newest - *level);
            }
            let mut features = [newest, levels[0], levels[1], 0.0, 0.0, 0.0, 0.0];
            if short_lag > 0 {
                features[3] = filled[row - short_lag];
                features[4] = filled[row - short_lag - self.delay];
                features[5] = profile[phase];
            }
            if long_lag > 0 {
                features[6] = filled[row - long_lag];
            }
            let pairs = features.iter().zip(&self.coefficients);
            let prediction: f64 = pairs.map(|(feature, weight)| feature * weight).sum();
            visit(&features, value, prediction);
            filled[row] = match value.is_nan() {
                true => prediction.clamp(-limit, limit),
                false => value,
            };
            profile[phase] += season_rate * (filled[row] - profile[phase]);
            phase = if phase + 1 < short_lag { phase + 1 } else { 0 };
        }
    }
}

/// Limits `values` to twice their central 96% range, so that outliers do not dominate the fit.
fn winsorize(mut values: Vec<f64>) -> Vec<f64> {
    let [low, high] = [0.02, 0.98].map(|level| compute_quantile(values.iter().copied(), level));
    let margin = 0.5 * (high - low);
    for value in &mut values {
        *value = value.clamp(low - margin, high + margin);
    }
    values
}
