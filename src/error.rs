//! The error type, and validation functions.

use std::fmt::Display;
use std::ops::RangeInclusive;

/// The maximum magnitude of a value, an input or a bound. Its square is far below overflow.
pub const MAX_MAGNITUDE: f64 = 1e100;

/// The error of a failed call. An invalid argument leaves the model unchanged.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// An argument is out of range or has the wrong shape.
    #[error("{name} {reason}")]
    Argument {
        /// The argument's name, with the index of the invalid element if there is one.
        name: String,
        /// The violated requirement.
        reason: String,
    },
    /// Serialized bytes do not describe a valid model.
    #[error("the saved model is corrupt: {0}")]
    Corrupt(String),
    /// An allocation failed.
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// The caller stopped a forecast.
    #[error("the forecast was interrupted")]
    Interrupted,
}

/// The result of a fallible call.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub(crate) fn argument(name: impl Display, reason: impl Display) -> Self {
        Self::Argument {
            name: name.to_string(),
            reason: reason.to_string(),
        }
    }
}

pub(crate) fn check_range<T: PartialOrd + std::fmt::Debug>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let (low, high) = range.into_inner();
    let reason = format!("must be from {low:?} to {high:?}, got {value:?}");
    Err(Error::argument(name, reason))
}

/// Rejects magnitudes above `MAX_MAGNITUDE`. NaN marks a missing value and is accepted.
/// `format_name` maps the index of the invalid value to its name in the error message.
#[inline]
pub(crate) fn check_values(values: &[f64], format_name: impl Fn(usize) -> String) -> Result<()> {
    let is_out_of_range = |value: &f64| value.abs() > MAX_MAGNITUDE;
    // A fold without early exit is auto-vectorized.
    let has_invalid = values.iter().fold(false, |has_invalid, value| {
        has_invalid | is_out_of_range(value)
    });
    match has_invalid
        .then(|| values.iter().position(is_out_of_range))
        .flatten()
    {
        None => Ok(()),
        Some(index) => Err(Error::argument(
            format_name(index),
            format_args!(
                "is {:e}: values must be finite and within ±{MAX_MAGNITUDE:e}, or NaN if missing",
                values[index]
            ),
        )),
    }
}

/// Probes an allocation of `byte_count` bytes, before work that would abort on allocation failure.
pub(crate) fn check_memory(byte_count: usize, purpose: &str) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    let reservation = probe.try_reserve_exact(byte_count);
    std::hint::black_box(&probe);
    reservation.map_err(|_| Error::OutOfMemory(format!("{purpose} needs {byte_count} more bytes")))
}

/// Validates deserialized state: returns an error that names `component` unless `is_valid`.
pub(crate) fn ensure_valid_state(is_valid: bool, component: &str) -> Result<()> {
    if is_valid {
        Ok(())
    } else {
        Err(Error::Corrupt(format!("invalid {component}")))
    }
}

pub(crate) fn all_finite<'a>(values: impl IntoIterator<Item = &'a f64>) -> bool {
    values.into_iter().all(|value| value.is_finite())
}
