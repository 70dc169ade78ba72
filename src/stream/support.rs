//! The support of a stream: its bounds, and whether it is non-negative or integer-valued.

use super::history::History;
use super::units::Units;
use crate::error::{Error, MAX_MAGNITUDE, Result};
use crate::numeric::clamp;
use crate::numeric::lanes::vectorized;

/// Each counter is a countdown: the number of values until the observed property expires.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Support {
    /// The bounds specified by the user; infinite where unbounded.
    pub bounds: (f64, f64),
    /// Whether the user specified `bounds`, which then replace the inferred lower bound.
    pub has_explicit_bounds: bool,
    pub negative: u32,
    pub fraction: u32,
    /// Countdowns for the last two exact zeros, newest first.
    pub zeros: [u32; 2],
    pub is_empty: bool,
}

impl Default for Support {
    fn default() -> Self {
        Self {
            bounds: (f64::NEG_INFINITY, f64::INFINITY),
            has_explicit_bounds: false,
            negative: 0,
            fraction: 0,
            zeros: [0; 2],
            is_empty: true,
        }
    }
}

impl Support {
    const MEMORY: u32 = 4096;

    pub fn from_bounds(low: Option<f64>, high: Option<f64>) -> Result<Self> {
        let bounds = (
            low.unwrap_or(f64::NEG_INFINITY),
            high.unwrap_or(f64::INFINITY),
        );
        if !(bounds.0 < bounds.1 && bounds.0 <= MAX_MAGNITUDE && bounds.1 >= -MAX_MAGNITUDE) {
            let problem = format!("must be (low, high) with low below high, got {bounds:?}");
            return Err(Error::argument("bounds", problem));
        }
        Ok(Self {
            bounds,
            ..Self::default()
        })
    }

    pub fn validate(&self) -> Result<()> {
        Self::from_bounds(Some(self.bounds.0), Some(self.bounds.1)).map(drop)
    }

    /// Updates the countdowns with an accepted `value`.
    #[inline(always)]
    pub fn observe_value(&mut self, value: f64) {
        let update_countdown = |count: u32, is_observed: bool| {
            if is_observed {
                Self::MEMORY
            } else {
                count.saturating_sub(1)
            }
        };
        self.negative = update_countdown(self.negative, value < 0.0);
        self.fraction = update_countdown(self.fraction, value as i64 as f64 != value);
        let older = self.zeros[usize::from(value != 0.0)];
        self.zeros = [
            update_countdown(self.zeros[0], value == 0.0),
            update_countdown(older, false),
        ];
        self.is_empty = false;
    }

    /// Returns a support with the same bounds, and the other fields inferred from `history`.
    pub fn infer_from_history(&self, history: &History, units: &impl Units) -> Self {
        /// Adding and then subtracting this constant rounds a value to an integer.
        const ROUNDING_OFFSET: f64 = (3u64 << 51) as f64;
        let (origin, unit) = units.origin_and_unit();
        let rows = history.len().min(Self::MEMORY as usize);
        let mut counts = [0u32; 4];
        vectorized!(_simd => for (value, error) in history.values()[..rows].iter().zip(history.errors()) {
            // The round trip through model units introduces rounding error.
            let value = origin + unit * value;
            let tolerance = 1e-14 * (origin.abs() + value.abs());
            let is_fraction = (value - ((value + ROUNDING_OFFSET) - ROUNDING_OFFSET)).abs() > tolerance;
            let conditions = [true, value < -tolerance, is_fraction, value.abs() <= tolerance];
            for (count, is_met) in counts.iter_mut().zip(conditions) {
                *count += u32::from(is_met & !error.is_nan());
            }
        });
        let [observed, negatives, fractions, zeros] = counts;
        let initial_countdown =
            |count: u32, min_count: u32| if count >= min_count { Self::MEMORY } else { 0 };
        Self {
            negative: initial_countdown(negatives, 1),
            fraction: initial_countdown(fractions, 1),
            zeros: [initial_countdown(zeros, 1), initial_countdown(zeros, 2)],
            is_empty: observed == 0,
            ..*self
        }
    }

    pub fn is_integer(&self) -> bool {
        self.fraction == 0 && !self.is_empty
    }

    pub fn is_zero_inflated(&self) -> bool {
        self.negative == 0 && self.zeros[1] > 0
    }

    /// Returns the explicit bounds. Without them, the lower limit is 0 for counts and zero-inflated
    /// data, but not for data that are merely positive so far.
    #[inline(always)]
    pub fn limits(&self) -> (f64, f64) {
        let is_non_negative = self.is_zero_inflated() || (self.negative == 0 && self.is_integer());
        match is_non_negative && !self.has_explicit_bounds {
            true => (0.0, f64::INFINITY),
            false => self.bounds,
        }
    }

    #[inline(always)]
    pub fn clip(&self, value: f64) -> f64 {
        clamp(value, self.limits())
    }
}
