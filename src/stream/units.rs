//! Conversion between the user's units and model units.

use crate::error::Result;
use crate::numeric::{clamp_max, clamp_min};

/// The classification of a new value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reading {
    /// A regular value, in model units.
    Value(f64),
    /// A value that is appended to the history without a model update, as in a long constant streak.
    Idle(f64),
    /// The first value after rescaling. The model must be reset, and only the newest `valid_rows`
    /// rows of the history are valid.
    Restart { value: f64, valid_rows: u32 },
    /// NaN.
    Missing,
}

/// An affine map between the user's units and model units.
pub trait Units {
    /// The maximum magnitude of a value in model units.
    const MAX_SCALED_MAGNITUDE: f64;

    /// Classifies the next `value`, and updates the scaling state.
    fn read(&mut self, value: f64) -> Reading;

    /// Returns `(origin, unit)` such that user value = origin + unit · model value.
    fn origin_and_unit(&self) -> (f64, f64);

    /// Changes the map, so that model values correspond to a new level. Fixed units ignore it.
    fn set_origin_and_unit(&mut self, _origin: f64, _unit: f64) {}

    /// Returns the range of possible predictions, in the user's units.
    fn bounds(&self) -> (f64, f64) {
        (f64::NEG_INFINITY, f64::INFINITY)
    }

    /// Returns the range, in model units, to which predictions are clipped.
    fn limits(&self) -> (f64, f64);

    /// Returns the running mean magnitude of the non-zero changes in model units, or a constant for
    /// fixed bounds.
    fn mean_abs_change(&self) -> f64;

    /// Returns the range of the regular values, in the user's units.
    fn compute_observed_range(&self) -> f64;

    /// Returns the number of consecutive values equal to their predecessor.
    fn repeats(&self) -> u32;

    /// Validates deserialized state.
    fn validate(&self) -> Result<()>;

    /// Converts `value` from model units to the user's units.
    #[inline(always)]
    fn inverse_transform(&self, value: f64) -> f64 {
        let (origin, unit) = self.origin_and_unit();
        origin + unit * value
    }

    /// Converts `value` from the user's units to model units.
    fn transform(&self, value: f64) -> f64 {
        let (origin, unit) = self.origin_and_unit();
        (value - origin) / unit
    }

    /// Clips `value` to `limits`. NaN maps to the lower limit.
    #[inline(always)]
    fn clip(&self, value: f64) -> f64 {
        let (low, high) = self.limits();
        clamp_max(clamp_min(value, low), high)
    }
}
