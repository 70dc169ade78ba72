//! Quantiles of block maxima, which measure a tail without assuming its shape.

use crate::error::all_finite;
use crate::numeric::clamp_min;

/// The length of the first blocks. Later ones are an eighth of the history, up to a maximum.
const MIN_BLOCK_LENGTH: u32 = 16;

/// The maxima of the magnitudes of several series in recent blocks of steps.
#[derive(Debug, Clone, Default)]
pub struct BlockPeaks {
    /// Shape (blocks, series), oldest first.
    pub closed_peaks: Vec<f64>,
    pub open_peaks: Vec<f64>,
    pub open_length: u32,
    pub step_count: u32,
    /// For each series, the configured quantile of `closed_peaks`.
    pub quantiles: Vec<f64>,
}

/// The maximum length and count of the blocks, and the fraction of them above the quantile.
pub struct BlockSettings {
    pub length: u32,
    pub count: usize,
    pub tail_fraction: f64,
}

impl BlockPeaks {
    pub fn new(series_count: usize) -> Self {
        Self {
            open_peaks: vec![0.0; series_count],
            quantiles: vec![0.0; series_count],
            ..Self::default()
        }
    }

    pub fn block_count(&self) -> usize {
        self.closed_peaks.len() / self.open_peaks.len()
    }

    /// Records one step. NaN is ignored.
    pub fn record_step(&mut self, values: &[f64], settings: &BlockSettings) {
        for (peak, value) in self.open_peaks.iter_mut().zip(values) {
            *peak = clamp_min(value.abs(), *peak);
        }
        self.open_length = self.open_length.saturating_add(1);
        self.step_count = self.step_count.saturating_add(1);
        if self.open_length >= (self.step_count / 8).clamp(MIN_BLOCK_LENGTH, settings.length) {
            self.close_block(settings);
        }
    }

    fn close_block(&mut self, settings: &BlockSettings) {
        let series_count = self.open_peaks.len();
        if self.block_count() >= settings.count {
            self.closed_peaks.drain(..series_count);
        }
        self.closed_peaks.extend(&self.open_peaks);
        self.open_peaks.fill(0.0);
        self.open_length = 0;
        let block_count = self.block_count();
        // The highest block is excluded as soon as possible, so that one outlier has no effect.
        let rank = ((block_count as f64 * settings.tail_fraction) as usize)
            .max(usize::from(block_count > 3));
        let mut peaks = Vec::with_capacity(block_count);
        for (index, quantile) in self.quantiles.iter_mut().enumerate() {
            peaks.clear();
            peaks.extend(self.closed_peaks[index..].iter().step_by(series_count));
            *quantile = *peaks
                .select_nth_unstable_by(rank, |a: &f64, b| b.total_cmp(a))
                .1;
        }
    }

    pub fn is_valid(&self, series_count: usize) -> bool {
        let arrays = [&self.closed_peaks, &self.open_peaks, &self.quantiles];
        self.open_peaks.len() == series_count
            && self.quantiles.len() == series_count
            && self.closed_peaks.len().is_multiple_of(series_count)
            && all_finite(arrays.into_iter().flatten())
    }

    pub fn memory_usage(&self) -> usize {
        size_of::<f64>() * (self.closed_peaks.capacity() + 2 * self.quantiles.len())
    }
}
