//! The periodogram, and an estimate of its noise background.

use std::cell::RefCell;

use realfft::RealFftPlanner;
use realfft::num_complex::Complex;

thread_local! {
    static PLANNER: RefCell<RealFftPlanner<f32>> = RefCell::new(RealFftPlanner::new());
}

/// The noise is averaged over this many blocks on each side.
const NEIGHBOUR_BLOCKS: usize = 3;
/// Block widths grow by this factor, from one Fourier frequency up to `MAX_BLOCK_WIDTH`. A window
/// that is symmetric in log frequency is unbiased for both white noise and a random walk.
const BLOCK_GROWTH: f64 = 1.3;
const MAX_BLOCK_WIDTH: f64 = 6.0;

/// Power at evenly spaced frequencies, oversampled at least twofold by zero padding.
pub struct Periodogram {
    pub power: Vec<f32>,
    /// The length of the signal before padding.
    pub signal_len: f64,
}

/// The noise power at each frequency, and the degrees of freedom of that estimate.
pub struct Background {
    /// The block index of each periodogram bin.
    blocks: Vec<u16>,
    levels: Vec<(f32, f32)>,
}

impl Background {
    #[inline(always)]
    pub fn get_level(&self, bin: usize) -> (f32, f32) {
        self.levels[usize::from(self.blocks[bin])]
    }
}

impl Periodogram {
    pub fn new(signal: &[f64]) -> Self {
        let fft_len = (2 * signal.len()).next_power_of_two();
        let transform = PLANNER.with_borrow_mut(|planner| planner.plan_fft_forward(fft_len));
        let (mut padded, mut spectrum) = (transform.make_input_vec(), transform.make_output_vec());
        padded
            .iter_mut()
            .zip(signal)
            .for_each(|(sample, &value)| *sample = value as f32);
        transform
            .process(&mut padded, &mut spectrum)
            .expect("the buffer lengths match the FFT plan");
        let scale = 1.0 / signal.len() as f32;
        Self {
            power: spectrum
                .iter()
                .map(|coefficient| coefficient.norm_sqr() * scale)
                .collect(),
            signal_len: signal.len() as f64,
        }
    }

    /// The length of the padded signal. A period p corresponds to bin `fft_len / p`.
    pub fn fft_len(&self) -> f64 {
        (2 * (self.power.len() - 1)) as f64
    }

    /// Iterates over the bins of the harmonics of `period`, starting with the fundamental.
    pub fn iter_harmonic_bins(&self, period: f64) -> impl Iterator<Item = usize> + use<> {
        let step = self.fft_len() / period;
        (1..=(period / 2.0) as u32)
            .map(move |harmonic| (f64::from(harmonic) * step + 0.5) as u32 as usize)
    }

    /// Sums the power over all harmonics of `period`.
    pub fn sum_harmonic_power(&self, period: f64) -> f64 {
        self.iter_harmonic_bins(period)
            .map(|bin| f64::from(self.power[bin]))
            .sum()
    }

    /// Estimates the local mean power. `noise_fraction` is the fraction of the noise
    /// left in the signal.
    ///
    /// If `has_lines`, each block is estimated from its neighbours only, with their peaks clipped.
    pub fn estimate_background(&self, has_lines: bool, noise_fraction: f64) -> Background {
        let bins_per_frequency = self.fft_len() / self.signal_len;
        let (mut blocks, mut means) = (Vec::with_capacity(self.power.len()), Vec::new());
        // Detrending has removed the power below the first Fourier frequency.
        let mut start = (0.7 * bins_per_frequency) as usize;
        while start < self.power.len() {
            let width = (start as f64 * (BLOCK_GROWTH - 1.0))
                .clamp(bins_per_frequency, MAX_BLOCK_WIDTH * bins_per_frequency);
            let end = (start + (width + 0.5) as usize).min(self.power.len());
            let sum: f32 = self.power[start..end].iter().sum();
            blocks.resize(end, means.len() as u16);
            means.push((sum / (end - start) as f32, (end - start) as f32));
            start = end;
        }
        let estimate_level = |block: usize| {
            let window = block.saturating_sub(NEIGHBOUR_BLOCKS)
                ..means.len().min(block + NEIGHBOUR_BLOCKS + 1);
            let mut max_power = f32::INFINITY;
            if has_lines {
                // The second lowest block contains only noise, even where spectral lines are dense.
                let lowest = means[window.clone()].iter().fold(
                    [max_power; 2],
                    |[smallest, second_smallest], &(mean, _)| {
                        [smallest.min(mean), second_smallest.min(mean.max(smallest))]
                    },
                );
                max_power = 6.0 * lowest[1];
            }
            let (sum, bin_count) = window.filter(|&other| !has_lines || other != block).fold(
                (0.0, 0.0),
                |(sum, bin_count), other| {
                    let (mean, width) = means[other];
                    (sum + mean.min(max_power) * width, bin_count + width)
                },
            );
            // The signal had unit variance, so power far below 1 is spectral leakage.
            (
                sum / (bin_count * noise_fraction as f32) + 1e-5,
                bin_count * (noise_fraction / bins_per_frequency) as f32,
            )
        };
        Background {
            blocks,
            levels: (0..means.len()).map(estimate_level).collect(),
        }
    }

    /// Computes the ratio of the power to the noise power in each bin.
    pub fn compute_noise_ratios(&self, background: &Background) -> Vec<f32> {
        (0..self.power.len())
            .map(|bin| self.power[bin] / background.get_level(bin).0)
            .collect()
    }
}

/// Computes the autocovariance for the power spectrum `ratios`, clipped so that no line dominates.
pub fn compute_autocovariance(ratios: &[f32]) -> Vec<f32> {
    let fft_len = 2 * (ratios.len() - 1);
    let transform = PLANNER.with_borrow_mut(|planner| planner.plan_fft_inverse(fft_len));
    let mut spectrum: Vec<Complex<f32>> =
        ratios.iter().map(|ratio| ratio.min(20.0).into()).collect();
    let mut covariances = transform.make_output_vec();
    transform
        .process(&mut spectrum, &mut covariances)
        .expect("the spectrum is real");
    covariances
}

/// Returns the indices of the `N` highest local maxima within `range`, in descending
/// order of height.
pub fn find_peaks<const N: usize>(
    heights: &[f32],
    range: std::ops::Range<usize>,
) -> impl Iterator<Item = usize> {
    let mut best = [(0.0, 0); N];
    for index in range {
        let height = heights[index];
        if height > best[N - 1].0 && height > heights[index - 1] && height >= heights[index + 1] {
            best[N - 1] = (height, index);
            best.sort_by(|a, b| b.0.total_cmp(&a.0));
        }
    }
    best.into_iter()
        .map(|(_, index)| index)
        .filter(|&index| index > 0)
}

/// Returns the offset, from the middle point, of the vertex of the parabola through three points.
pub fn compute_vertex_offset([before, middle, after]: [f64; 3]) -> f64 {
    let offset = 0.5 * (before - after) / (before - 2.0 * middle + after);
    if offset.abs() <= 1.0 { offset } else { 0.0 }
}
