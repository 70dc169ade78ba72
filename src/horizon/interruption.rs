//! Lets the caller stop a long forecast.

use std::time::{Duration, Instant};

use crate::error::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A `should_stop` callback and the time of its last call. The default never stops.
#[derive(Default)]
pub struct Poller<'a>(Option<(&'a mut dyn FnMut() -> bool, Instant)>);

impl<'a> Poller<'a> {
    #[cfg(feature = "python")]
    pub fn new(should_stop: &'a mut dyn FnMut() -> bool) -> Self {
        Self(Some((should_stop, Instant::now())))
    }

    /// Calls `should_stop` at most once per `POLL_INTERVAL`, and fails if it returns true.
    pub fn poll(&mut self) -> Result<()> {
        if let Some((should_stop, last_call)) = &mut self.0
            && last_call.elapsed() > POLL_INTERVAL
        {
            if should_stop() {
                return Err(Error::Interrupted);
            }
            *last_call = Instant::now();
        }
        Ok(())
    }
}
