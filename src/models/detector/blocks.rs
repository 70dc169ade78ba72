//! Records each signal's peak and mean over blocks of recent steps, and their quantiles.

use super::signals::{PerSignal, Signal};
use super::thresholds::{ThresholdContext, Thresholds, UNSET};
use super::tuning::{
    EARLY_BLOCK_COUNT, MAX_BLOCK_LENGTH, MAX_BLOCKS, MAX_NOISE_RATIO, MIN_BLOCK_LENGTH,
    MIN_PERIOD_EVALUATION_STEPS, TUNING,
};
use crate::numeric::{clamp, clamp_max, clamp_min};

#[derive(Debug, Clone)]
pub struct Block {
    pub peaks: PerSignal,
    /// The means over the non-anomalous steps. In the open block, these are sums.
    pub means: PerSignal,
    pub len: u32,
}

impl Block {
    pub const EMPTY: Self = Self {
        peaks: PerSignal::splat(-UNSET),
        means: PerSignal::splat(0.0),
        len: 0,
    };

    fn scale_normalized_signals(&mut self, noise_factor: f64, distance_factor: f64) {
        for signal in Signal::NORMALIZED {
            let factor = if Signal::DISTANCES.contains(&signal) {
                distance_factor
            } else {
                noise_factor
            };
            self.scale_signal(signal, factor);
        }
    }

    fn scale_signal(&mut self, signal: Signal, factor: f64) {
        for statistics in [&mut self.peaks, &mut self.means] {
            statistics[signal] = clamp(factor * statistics[signal], (-UNSET, UNSET));
        }
    }
}

/// Returns the value of `statistic` that exactly `rank` of the `blocks` exceed.
fn select_by_rank(blocks: &[Block], rank: usize, statistic: impl Fn(&Block) -> f64) -> f64 {
    let mut statistics = [0.0; MAX_BLOCKS];
    for (slot, block) in statistics.iter_mut().zip(blocks) {
        *slot = statistic(block);
    }
    *statistics[..blocks.len()]
        .select_nth_unstable_by(rank, |a, b| b.total_cmp(a))
        .1
}

pub fn count_steps(blocks: &[Block]) -> u32 {
    blocks
        .iter()
        .fold(0, |sum, block| sum.saturating_add(block.len))
}

impl Thresholds {
    pub fn record_missing(&mut self, count: u32) {
        self.open_block.peaks[Signal::MissingCount] = clamp_min(
            f64::from(count),
            self.open_block.peaks[Signal::MissingCount],
        );
    }

    /// Adds `signals` to the open block, which is not closed while `is_event` is true.
    #[inline]
    pub fn record_signals(
        &mut self,
        signals: &PerSignal,
        error_magnitude: f64,
        is_event: bool,
        context: ThresholdContext,
    ) {
        for (peak, signal) in self.open_block.peaks.0.iter_mut().zip(signals.0) {
            *peak = clamp_min(signal, *peak);
        }
        if !is_event || self.summed_count == 0 {
            let mut terms = *signals;
            terms[Signal::Error] = clamp_max(error_magnitude, self.levels.alert[Signal::Error]);
            for (sum, term) in self.open_block.means.0.iter_mut().zip(terms.0) {
                *sum += term;
            }
            self.summed_count = self.summed_count.saturating_add(1);
        }
        self.open_block.len = self.open_block.len.saturating_add(1);
        // Raise the threshold to a new extreme, so that it alerts only once.
        for signal in Signal::RANGE {
            if signals[signal] > self.levels.alert[signal] {
                self.values[signal] += signals[signal] - self.levels.alert[signal];
                self.update_levels(context.alert_margin);
            }
        }
        if self.open_block.len >= self.target_block_length && !is_event {
            self.close_block(context);
        } else if self.blocks.len() < EARLY_BLOCK_COUNT {
            self.levels.limits.0 = -self.find_repeated_maximum(Signal::Low);
        }
    }

    #[inline]
    pub fn record_growth(&mut self, factor: f64) {
        self.growth_ratio = clamp(
            factor * self.growth_ratio,
            (MAX_NOISE_RATIO.recip(), MAX_NOISE_RATIO),
        );
    }

    /// Handles a change of the baseline's period. A longer period may reduce the residuals, which
    /// would leave the thresholds too high.
    pub fn record_period_change(&mut self, is_longer: bool, context: ThresholdContext) {
        if is_longer {
            self.period_change_block = Some(self.blocks.len() + 1);
        }
        self.update_thresholds(context);
        self.update_levels(context.alert_margin);
    }

    /// Adapts to a persistent change. `error_magnitude` is the mean absolute error
    /// since the change.
    pub fn adapt_to_change(&mut self, error_magnitude: f64, context: ThresholdContext) {
        let previous_scale = self.error_scale();
        if error_magnitude > TUNING.reset_noise_factor * previous_scale
            || previous_scale > TUNING.reset_noise_factor * error_magnitude && !self.is_count
        {
            (self.first_valid_block, self.mean_quantiles[Signal::Error]) =
                (self.blocks.len() + 1, error_magnitude);
        }
        self.close_block(context);
    }

    #[cold]
    fn close_block(&mut self, context: ThresholdContext) {
        let mut block = std::mem::replace(&mut self.open_block, Block::EMPTY);
        let growth_ratio = std::mem::replace(&mut self.growth_ratio, 1.0);
        if block.len > 0 {
            let summed_count = f64::from(std::mem::take(&mut self.summed_count).max(1));
            block.means = PerSignal(block.means.0.map(|sum| sum / summed_count));
            self.rescale_blocks(&mut block, growth_ratio);
            if self.blocks.len() == MAX_BLOCKS {
                self.blocks.remove(0);
                self.first_valid_block = self.first_valid_block.saturating_sub(1);
                self.period_change_block = self
                    .period_change_block
                    .map(|index| index.saturating_sub(1));
            }
            self.blocks.reserve_exact(1);
            self.blocks.push(block);
            self.closed_block_count = self.closed_block_count.wrapping_add(1);
        }
        self.first_valid_block = self.first_valid_block.min(self.blocks.len());
        let was_reset = self.evaluate_period_change(context.period);
        self.target_block_length = (count_steps(&self.blocks[self.first_valid_block..]) / 8)
            .clamp(MIN_BLOCK_LENGTH, MAX_BLOCK_LENGTH);
        self.update_quantiles(was_reset || growth_ratio != 1.0);
        self.update_thresholds(context);
        self.update_levels(context.alert_margin);
    }

    /// Converts `new_block` to the units of its own level, and the earlier blocks as far as the
    /// errors have changed with the level. Window distances grow with the slope, whatever the noise.
    fn rescale_blocks(&mut self, new_block: &mut Block, ratio: f64) {
        if ratio == 1.0 {
            return;
        }
        let (low, high) = (clamp_max(ratio, 1.0), clamp_min(ratio, 1.0));
        new_block.scale_normalized_signals(high, high);
        let error_ratio =
            TUNING.recent_noise_weight * new_block.means[Signal::Error] / self.error_scale();
        let noise_factor = clamp(error_ratio, (low, high));
        for block in &mut self.blocks {
            block.scale_normalized_signals(noise_factor, clamp_min(ratio, noise_factor));
            block.scale_signal(Signal::Smoothness, noise_factor.recip());
        }
    }

    /// Invalidates the blocks before a period change if the new period fits much better. Returns
    /// whether it did.
    fn evaluate_period_change(&mut self, period: f64) -> bool {
        let Some((before, after)) = self
            .period_change_block
            .and_then(|index| self.blocks.split_at_checked(index))
        else {
            return false;
        };
        if f64::from(count_steps(after)) < (1.5 * period).clamp(MIN_PERIOD_EVALUATION_STEPS, 2048.0)
        {
            return false;
        }
        self.period_change_block = None;
        let compute_median = |blocks: &[Block]| {
            select_by_rank(blocks, blocks.len() / 2, |block| {
                block.means[Signal::Residual]
            })
        };
        let is_better = self.first_valid_block < before.len()
            && compute_median(after)
                < TUNING.reset_residual_ratio * compute_median(&before[self.first_valid_block..]);
        if is_better {
            self.first_valid_block = before.len();
        }
        is_better
    }

    pub fn get_valid_blocks(&self, signal: Signal) -> &[Block] {
        &self.blocks[if Signal::RANGE.contains(&signal) {
            0
        } else {
            self.first_valid_block
        }..]
    }

    /// Updates the peak and mean quantiles. With a long history they change slowly, so the signals
    /// are updated in round-robin order, unless `is_stale` is true.
    fn update_quantiles(&mut self, is_stale: bool) {
        const ROUND_ROBIN_GROUPS: usize = 4;
        let is_round_robin =
            !is_stale && self.blocks.len() - self.first_valid_block > 3 * ROUND_ROBIN_GROUPS;
        for signal in Signal::ALL {
            let blocks = self.get_valid_blocks(signal);
            if blocks.is_empty()
                || is_round_robin
                    && signal as usize % ROUND_ROBIN_GROUPS
                        != self.closed_block_count as usize % ROUND_ROBIN_GROUPS
            {
                continue;
            }
            let compute_rank = |fraction: f64| (fraction * blocks.len() as f64) as usize;
            let return_period = match signal {
                Signal::RepeatCount | Signal::MissingCount => TUNING.streak_return_period,
                _ => TUNING.peak_return_period,
            };
            let peak_rank = compute_rank(TUNING.peak_tail_fraction)
                .min((f64::from(count_steps(blocks)) / return_period) as usize);
            let mean_rank = compute_rank(if Signal::RANGE.contains(&signal) {
                0.5
            } else {
                TUNING.mean_tail_fraction
            });
            (self.peak_quantiles[signal], self.mean_quantiles[signal]) = (
                select_by_rank(blocks, peak_rank, |block| block.peaks[signal]),
                select_by_rank(blocks, mean_rank, |block| block.means[signal]),
            );
        }
    }

    /// Returns the highest value of `signal` in the closed blocks that start before `step_count`.
    pub fn find_initial_maximum(&self, signal: Signal, step_count: u32) -> f64 {
        (0..self.blocks.len())
            .take_while(|&index| count_steps(&self.blocks[..index]) < step_count)
            .map(|index| self.blocks[index].peaks[signal])
            .fold(f64::MIN, clamp_min)
    }

    /// Returns the highest value of `signal` in the blocks that cover the last `step_count` steps.
    pub fn find_recent_maximum(&self, signal: Signal, step_count: u32) -> f64 {
        (0..self.blocks.len())
            .rev()
            .take_while(|&index| count_steps(&self.blocks[index + 1..]) < step_count)
            .map(|index| self.blocks[index].peaks[signal])
            .fold(self.open_block.peaks[signal], clamp_min)
    }

    /// Returns the highest value of `signal` if several closed blocks reach it exactly, else infinity.
    /// In a short history, one block that reaches it and has repeated values is sufficient for `Low`.
    pub fn find_repeated_maximum(&self, signal: Signal) -> f64 {
        let is_early_floor = signal == Signal::Low && self.blocks.len() < EARLY_BLOCK_COUNT;
        let blocks = self
            .blocks
            .iter()
            .chain(is_early_floor.then_some(&self.open_block));
        let maximum = blocks
            .clone()
            .map(|block| block.peaks[signal])
            .fold(f64::MIN, clamp_min);
        let mut matches = blocks.filter(|block| block.peaks[signal] == maximum);
        let has_repeats = matches
            .next()
            .is_some_and(|block| block.peaks[Signal::RepeatCount] > 0.0);
        if is_early_floor && has_repeats || matches.next().is_some() {
            maximum
        } else {
            f64::INFINITY
        }
    }
}
