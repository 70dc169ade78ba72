//! Calendar periods, which serve as priors, and the relations between them.

pub const DAYS_PER_YEAR: f64 = 365.25;
pub const WEEKS_PER_YEAR: f64 = DAYS_PER_YEAR / 7.0;
pub const MINUTES_PER_DAY: f64 = 1440.0;
const BUSINESS_DAYS_PER_YEAR: f64 = 261.0;

/// The most frequent calendar periods, which have the lowest evidence threshold.
pub const COMMON_PERIODS: [f64; 4] = [4.0, 7.0, 12.0, 24.0];
pub const CALENDAR_PERIODS: [f64; 24] = [
    2.0,
    5.0,
    6.0,
    48.0,
    52.0,
    WEEKS_PER_YEAR,
    60.0,
    96.0,
    120.0,
    144.0,
    168.0,
    288.0,
    336.0,
    DAYS_PER_YEAR,
    672.0,
    720.0,
    1008.0,
    MINUTES_PER_DAY,
    2016.0,
    2880.0,
    3600.0,
    8640.0,
    24.0 * DAYS_PER_YEAR,
    7.0 * MINUTES_PER_DAY,
];
/// The steps per day, for sampling intervals from two hours to one minute.
const STEPS_PER_DAY: [f64; 9] = [12.0, 24.0, 48.0, 72.0, 96.0, 144.0, 288.0, 720.0, 1440.0];

/// Returns the next longer calendar period: a week for a day, and a year for a week of days.
pub fn get_enclosing_period(period: f64) -> Option<f64> {
    match period {
        5.0 => Some(BUSINESS_DAYS_PER_YEAR),
        7.0 => Some(DAYS_PER_YEAR),
        // A period of 12 is far more often monthly data than two-hourly data.
        _ => STEPS_PER_DAY[1..].contains(&period).then_some(7.0 * period),
    }
}

/// Returns the steps per day if `period` is a week at a common sampling interval.
pub fn get_daily_period(period: f64) -> Option<f64> {
    STEPS_PER_DAY.into_iter().find(|day| 7.0 * day == period)
}

/// Returns `long`, or 365.25 if the periods are 7 and 365, which denote a week and a year.
pub fn adjust_for_leap_days(short: f64, long: f64) -> f64 {
    match (short, long) {
        (7.0, 365.0) => DAYS_PER_YEAR,
        _ => long,
    }
}
