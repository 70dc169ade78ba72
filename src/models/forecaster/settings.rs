//! Configuration of a forecaster.

use crate::error::{Error, Result, check_range};
use crate::seasonality::MAX_SEASONS;

/// The maximum seasonal period that can be specified.
pub const MAX_PERIOD: usize = 100_000;

/// The settings of a [`Forecaster`](crate::Forecaster).
#[derive(Debug, Clone, PartialEq)]
pub struct ForecasterSettings {
    /// Up to three seasonal periods, in steps. With `None`, they are detected automatically.
    pub seasons: Option<Vec<f64>>,
    /// Whether to detect periods in addition to those in `seasons`.
    pub search: bool,
    /// The memory limit in bytes, at least 100,000.
    pub memory: usize,
}

impl Default for ForecasterSettings {
    fn default() -> Self {
        Self {
            seasons: None,
            search: false,
            memory: 4_000_000,
        }
    }
}

impl ForecasterSettings {
    pub(super) fn specified_periods(&self) -> &[f64] {
        self.seasons.as_deref().unwrap_or_default()
    }

    pub(super) fn is_period_detection_enabled(&self) -> bool {
        (self.search || self.seasons.is_none()) && self.specified_periods().len() < MAX_SEASONS
    }

    pub(super) fn validate(&self) -> Result<()> {
        check_range("memory", self.memory as u64, 100_000..=1 << 36)?;
        let seasons = self.specified_periods();
        if seasons.len() > MAX_SEASONS {
            let problem = format!(
                "has {} periods, and the limit is {MAX_SEASONS}",
                seasons.len()
            );
            return Err(Error::argument("season", problem));
        }
        seasons
            .iter()
            .try_for_each(|&period| check_range("season", period, 2.0..=MAX_PERIOD as f64))
    }
}
