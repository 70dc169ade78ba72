//! Chooses among calendar periods without a significance test, for callers that validate the result.

use super::calendar::{CALENDAR_PERIODS, COMMON_PERIODS, DAYS_PER_YEAR, WEEKS_PER_YEAR};
use crate::numeric::block::compute_mean_abs_difference;

/// Replaces a period of 52 by 365.25 / 7 if that fits the values of four to seven years ago better.
pub fn adjust_for_leap_weeks(period: f64, values: &[f32]) -> f64 {
    let years = 4..=7.min(values.len().saturating_sub(52) / 53);
    let compute_error = |period: f64| {
        let lag = |years: usize| (years as f64 * period).round() as usize;
        years
            .clone()
            .map(|years| compute_mean_abs_difference(values, lag(years)))
            .sum::<f32>()
    };
    if period == 52.0 && compute_error(WEEKS_PER_YEAR) < compute_error(period) {
        WEEKS_PER_YEAR
    } else {
        period
    }
}

/// Returns the calendar period with the lowest mean absolute difference relative to nearby lags.
pub fn guess_calendar_period(values: &[f32]) -> Option<f64> {
    let distance = |lag: usize| compute_mean_abs_difference(values, lag) + 1e-9;
    let compute_score = |period: f64| {
        let lag = period.round() as usize;
        let lag_offset = (lag / 3).max(1);
        let contrast =
            0.5 * (distance(lag - lag_offset) + distance(lag + lag_offset)) / distance(lag);
        // A multiple of the true period fits equally well, so shorter periods are favoured.
        let pair_count = (values.len() - lag) as f64;
        libm::log(f64::from(contrast)) * pair_count.sqrt() / (1.0 + 0.1 * libm::log(period))
    };
    let admissible = COMMON_PERIODS
        .into_iter()
        .chain(CALENDAR_PERIODS)
        .filter(|period| (4.0..=DAYS_PER_YEAR).contains(period))
        .filter(|period| values.len() as f64 >= 1.8 * period + 2.0);
    let scored = admissible.map(|period| (compute_score(period), period));
    let (best_score, period) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (best_score > 0.3).then_some(period)
}
