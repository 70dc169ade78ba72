//! The per-value output of a [`Detector`](crate::Detector).

/// The detection result for one value.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Detection {
    /// The anomaly score, from 0 to 1. It exceeds the detector's threshold during an event.
    pub score: f64,
    /// True at the first value of an event.
    pub alert: bool,
    /// During an event, its provisional kind. A level shift is first classified as a spike.
    pub kind: Option<EventKind>,
    /// The expected value in the absence of an anomaly.
    pub expected: f64,
}

/// The classification of an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    /// Up to three extreme values, in either direction.
    Spike,
    /// Values that stay above or below the expected ones.
    LevelShift,
    /// Values that are missing, or have fallen to about 0.
    Outage,
    /// A constant value that repeats.
    Stuck,
    /// A noise level above or below the baseline.
    Noise,
    /// Low values, within the normal range, at the phase of a seasonal peak.
    MissingPeak,
}

impl EventKind {
    /// The variant names, in declaration order.
    pub const NAMES: [&str; 6] = [
        "spike",
        "level shift",
        "outage",
        "stuck",
        "noise",
        "missing peak",
    ];
}
