//! Selects the two seasonal periods that the candidates use, and computes their lags.

use crate::seasonality::calendar::{adjust_for_leap_days, get_daily_period, get_enclosing_period};
use crate::seasonality::{adjust_for_leap_weeks, guess_calendar_period};
use crate::stream::Periods;

/// A period of 1 means no season. `long` equals `short` if there is only one season.
#[derive(Debug, Clone, Copy)]
pub struct Seasons {
    pub short: f64,
    pub long: f64,
    /// Whether each period was specified or detected, rather than guessed.
    pub is_known: [bool; 2],
}

impl Seasons {
    /// Selects the first two `periods` for which `values` is long enough. A missing period is
    /// guessed, since the backtests down-weight a wrong guess.
    pub fn select_periods(periods: &Periods, values: &[f32]) -> Self {
        let len = values.len() as f64;
        let known = periods.as_slice();
        let may_guess = !matches!(periods, Periods::Specified(named) if named.is_empty());
        let first = known
            .first()
            .copied()
            .filter(|period| len >= 1.125 * period + 2.0);
        let guess = || may_guess.then(|| guess_calendar_period(values)).flatten();
        let short = first
            .or_else(guess)
            .map_or(1.0, |period| adjust_for_leap_weeks(period, values));
        let is_valid_long_period = |period: &f64| *period > short && len >= 1.3 * period + 2.0;
        let second = known
            .get(1)
            .copied()
            .map(|period| adjust_for_leap_days(short, period))
            .filter(is_valid_long_period);
        let long = second.or(get_enclosing_period(short).filter(is_valid_long_period));
        // A weekly period may be detected without the daily one.
        match (get_daily_period(short), long) {
            (Some(day), None) if len >= 1.3 * short + 2.0 => Self {
                short: day,
                long: short,
                is_known: [false, first.is_some()],
            },
            _ => Self {
                short,
                long: long.unwrap_or(short),
                is_known: [first.is_some(), second.is_some()],
            },
        }
    }

    /// The short and long periods, rounded to integer steps.
    pub fn get_period_lengths(&self) -> [usize; 2] {
        [self.short, self.long].map(|period| period.round() as usize)
    }
}

/// Returns the lags of up to `count` cycles within `len` values, rounded to multiples of `unit`.
pub fn compute_lags(period: f64, unit: f64, count: usize, len: usize) -> Vec<usize> {
    let lag = |cycle: usize| ((cycle as f64 * period / unit).round() * unit).round() as usize;
    let mut lags = vec![lag(1).clamp(1, len)];
    lags.extend((2..=count).map(lag).take_while(|&lag| lag <= len));
    lags
}

/// Returns the step in the first cycle with the same phase as `step`. Both are zero-based.
#[inline(always)]
pub fn wrap_to_first_cycle(step: usize, period: f64, first_lag: usize) -> usize {
    let cycles = ((step as f64 + 0.5) / period).floor();
    step.saturating_sub((cycles * period + 0.5) as usize)
        .min(first_lag - 1)
}
