//! The network that maps the candidates to quantiles and a mean, for sixteen steps at once.
//!
//! It outputs softmax weights over the candidates for the median and each tail, and positive gaps
//! between the quantiles, which therefore never cross. training/horizon/ generates the weights.

use std::f32::consts::LOG2_E;
use std::sync::LazyLock;

use fearless_simd::{Level, prelude::*};

use super::candidates::BACKTESTED_COUNT;
use super::candidates::rules::UNBIASED_RULE_COUNT;
use super::distribution::{KNOT_COUNT, LEVELS, MEDIAN};
use super::features::{
    CANDIDATE_COUNT, DISPERSION_COUNT, DISPERSION_OFFSET, FEATURE_COUNT, Features,
    LOG_FEATURE_SCALE, SCORE_COUNT, SCORE_OFFSET,
};
use crate::numeric::block::{Arithmetic, Block, with_simd, zero};

/// The layer sizes. The second layer has a residual connection; all but the last use ReLU.
const WIDTHS: [usize; 5] = [FEATURE_COUNT, 240, 240, 144, OUTPUT_COUNT];
const OUTPUT_COUNT: usize = MEAN_OUTPUTS + 2 * SIDE_OUTPUTS + MEDIAN_OUTPUTS;
const MEDIAN_OUTPUTS: usize = CANDIDATE_COUNT + SCORE_COUNT + 2;
const SIDE_OUTPUTS: usize = CANDIDATE_COUNT + 2 + DISPERSION_COUNT + 2 * MEDIAN;
const MEAN_OUTPUTS: usize = UNBIASED_RULE_COUNT + 2;
/// The number of units whose weights are interleaved, so that their sums stay in registers.
const GROUP_SIZE: usize = 12;

/// For each layer and unit: a little-endian f32 bias, an f32 scale, and the i16 quantized weights.
static WEIGHTS: &[u8] = include_bytes!("weights.bin");
static LAYERS: LazyLock<[Layer; 4]> = LazyLock::new(|| {
    let mut remaining = WEIGHTS;
    std::array::from_fn(|index| {
        Layer::read_weights(&mut remaining, WIDTHS[index], WIDTHS[index + 1])
    })
});

struct Layer {
    /// For each group of units: its biases, and then its weights for each input.
    rows: Vec<[f32; GROUP_SIZE]>,
}

impl Layer {
    fn read_weights(bytes: &mut &[u8], input_count: usize, unit_count: usize) -> Self {
        let mut rows = vec![[0.0; GROUP_SIZE]; unit_count.div_ceil(GROUP_SIZE) * (input_count + 1)];
        for unit in 0..unit_count {
            let (header, weights);
            (header, *bytes) = bytes.split_at(8);
            (weights, *bytes) = bytes.split_at(2 * input_count);
            let [bias, scale] = [0, 1].map(|index| f32::from_le_bytes(header.as_chunks().0[index]));
            let weights = weights.as_chunks().0.iter();
            let weights = weights.map(|&pair| scale * f32::from(i16::from_le_bytes(pair)));
            let group = &mut rows[unit / GROUP_SIZE * (input_count + 1)..];
            for (row, weight) in group.iter_mut().zip([bias].into_iter().chain(weights)) {
                row[unit % GROUP_SIZE] = weight;
            }
        }
        Self { rows }
    }

    fn apply_layer<S: Simd>(
        &self,
        simd: S,
        inputs: &[Block<S>],
        minimum: f32,
        outputs: &mut [Block<S>],
    ) {
        // Each sum takes one register with AVX-512, and two or four without.
        #[cfg(target_arch = "x86_64")]
        let has_avx512 = matches!(simd.level(), Level::Avx512(_));
        #[cfg(not(target_arch = "x86_64"))]
        let has_avx512 = false;
        with_simd!(simd => {
            // About half of the hidden units are 0 at all sixteen steps.
            let mut active = Vec::with_capacity(inputs.len());
            for (index, input) in inputs.iter().enumerate() {
                if input.simd_ne(0.0).any_true() {
                    active.push(index);
                }
            }
            let groups = self.rows.chunks_exact(inputs.len() + 1);
            for (rows, outputs) in groups.zip(outputs.as_chunks_mut::<GROUP_SIZE>().0) {
                if has_avx512 {
                    apply_units::<_, GROUP_SIZE, 0>(simd, rows, inputs, &active, minimum, outputs);
                } else {
                    apply_units::<_, 4, 0>(simd, rows, inputs, &active, minimum, outputs);
                    apply_units::<_, 4, 4>(simd, rows, inputs, &active, minimum, outputs);
                    apply_units::<_, 4, 8>(simd, rows, inputs, &active, minimum, outputs);
                }
            }
        });
    }
}

/// Computes `COUNT` units of a group from index `FIRST`, clamped to at least `minimum`.
#[inline(always)]
fn apply_units<S: Simd, const COUNT: usize, const FIRST: usize>(
    simd: S,
    rows: &[[f32; GROUP_SIZE]],
    inputs: &[Block<S>],
    active: &[usize],
    minimum: f32,
    outputs: &mut [Block<S>],
) {
    let mut sums = [zero(simd); COUNT];
    for unit in 0..COUNT {
        sums[unit] += rows[0][FIRST + unit];
    }
    let rows = &rows[1..][..inputs.len()];
    for &index in active {
        let (row, input) = (&rows[index], inputs[index]);
        for unit in 0..COUNT {
            sums[unit] += input * row[FIRST + unit];
        }
    }
    for unit in 0..COUNT {
        outputs[FIRST + unit] = sums[unit].max(minimum);
    }
}

/// The quantiles and means of sixteen steps, in normalized units.
pub struct Prediction<S: Simd> {
    pub quantiles: [Block<S>; KNOT_COUNT],
    pub mean: Block<S>,
}

/// The activation buffers of each layer.
pub struct Network<S: Simd>([Vec<Block<S>>; 4]);

impl<S: Simd> Network<S> {
    pub fn new(simd: S) -> Self {
        let allocate_layer =
            |index: usize| vec![zero(simd); WIDTHS[index + 1].next_multiple_of(GROUP_SIZE)];
        Self(std::array::from_fn(allocate_layer))
    }

    /// Predicts the quantiles and means of sixteen steps. `floor` is the lower bound of the series.
    pub fn predict(&mut self, features: &Features<S>, floor: f32) -> Prediction<S> {
        let simd = features.scale.simd;
        let ([first, second, third, outputs], layers) = (&mut self.0, &*LAYERS);
        layers[0].apply_layer(simd, &features.inputs, 0.0, first);
        layers[1].apply_layer(simd, first, 0.0, second);
        with_simd!(simd => for (unit, &residual) in second.iter_mut().zip(&*first) {
            *unit += residual;
        });
        layers[2].apply_layer(simd, second, 0.0, third);
        layers[3].apply_layer(simd, third, -1e9, outputs);
        with_simd!(simd => {
            let (median_outputs, remaining) = outputs.split_at_mut(MEDIAN_OUTPUTS);
            let (side_outputs, mean_outputs) = remaining.split_at_mut(2 * SIDE_OUTPUTS);
            let floor = (Block::splat(simd, floor) - features.consensus) / features.scale;
            let quantiles = decode_quantiles(features, median_outputs, side_outputs, floor);
            let mean = decode_mean(features, &quantiles, mean_outputs, floor);
            Prediction {
                quantiles: quantiles.map(|offset| features.consensus + offset * features.scale),
                mean: features.consensus + mean * features.scale,
            }
        })
    }
}

/// Returns the quantiles as offsets from the consensus, in units of the error scale.
#[inline(always)]
fn decode_quantiles<S: Simd>(
    features: &Features<S>,
    median_outputs: &mut [Block<S>],
    side_outputs: &mut [Block<S>],
    floor: Block<S>,
) -> [Block<S>; KNOT_COUNT] {
    let simd = floor.simd;
    let distances = &features.inputs[..CANDIDATE_COUNT];
    let (logits, gates) = median_outputs.split_at_mut(CANDIDATE_COUNT);
    // Each gate weights one type of score, and is shared by all candidates.
    let scores = features.inputs[SCORE_OFFSET..]
        .as_chunks::<BACKTESTED_COUNT>()
        .0;
    for (scores, &gate) in scores.iter().zip(&gates[..SCORE_COUNT]) {
        for (logit, &score) in logits.iter_mut().zip(scores) {
            *logit += gate * score;
        }
    }
    for (logit, distance) in logits.iter_mut().zip(distances) {
        *logit += gates[SCORE_COUNT] * distance.abs();
    }
    let centre = compute_softmax_mean(logits, &features.candidates);

    let (mut offsets, mut dispersion_product) = ([zero(simd); KNOT_COUNT], Block::splat(simd, 1.0));
    for (outputs, sign) in side_outputs
        .as_chunks_mut::<SIDE_OUTPUTS>()
        .0
        .iter_mut()
        .zip([-1.0, 1.0])
    {
        let (logits, remaining) = outputs.split_at_mut(CANDIDATE_COUNT);
        let (gates, remaining) = remaining.split_at(2);
        let (dispersion_logits, gaps) = remaining.split_at(DISPERSION_COUNT);
        for (logit, &distance) in logits.iter_mut().zip(distances) {
            *logit += gates[0] * distance + gates[1] * distance.abs();
        }
        let tail_distance =
            ((compute_softmax_mean(logits, &features.candidates) - centre) * sign).max(0.0);
        let log_dispersion =
            compute_softmax_mean(dispersion_logits, &features.inputs[DISPERSION_OFFSET..]);
        let dispersion = (log_dispersion / LOG_FEATURE_SCALE).exp2();
        dispersion_product *= dispersion;
        let mut offset = zero(simd);
        for gap_index in 0..MEDIAN {
            let dispersion_weight = (gaps[gap_index].min(8.0) * LOG2_E).exp2();
            let distance_weight = (gaps[MEDIAN + gap_index].min(8.0) * LOG2_E).exp2();
            offset += (dispersion * dispersion_weight + tail_distance * distance_weight) * sign;
            offsets[if sign < 0.0 {
                MEDIAN - 1 - gap_index
            } else {
                MEDIAN + 1 + gap_index
            }] = offset;
        }
    }
    let median = centre + gates[SCORE_COUNT + 1] * dispersion_product.sqrt();
    for offset in &mut offsets {
        *offset = (median + *offset).max(floor);
    }
    offsets
}

#[inline(always)]
fn decode_mean<S: Simd>(
    features: &Features<S>,
    quantiles: &[Block<S>; KNOT_COUNT],
    logits: &mut [Block<S>],
    floor: Block<S>,
) -> Block<S> {
    let simd = floor.simd;
    let mut estimates = [zero(simd); MEAN_OUTPUTS];
    estimates[..UNBIASED_RULE_COUNT].copy_from_slice(&features.candidates[..UNBIASED_RULE_COUNT]);
    estimates[UNBIASED_RULE_COUNT] = quantiles[MEDIAN];
    for (knot, &quantile) in quantiles.iter().enumerate() {
        let previous_level = knot.checked_sub(1).map_or(-LEVELS[0], |knot| LEVELS[knot]);
        let level_span = LEVELS.get(knot + 1).unwrap_or(&(1.0 + LEVELS[0])) - previous_level;
        estimates[UNBIASED_RULE_COUNT + 1] += quantile * (0.5 * level_span) as f32;
    }
    // If most values equal the floor, the knots are too coarse to estimate the mean.
    let is_sparse =
        Block::splat(simd, 1.0) - (quantiles[MEDIAN] - floor - 0.2).to_positive_indicator();
    for logit in &mut logits[UNBIASED_RULE_COUNT..MEAN_OUTPUTS] {
        *logit -= is_sparse * 100.0;
    }
    compute_softmax_mean(&logits[..MEAN_OUTPUTS], &estimates)
}

#[inline(always)]
fn compute_softmax_mean<S: Simd>(logits: &[Block<S>], values: &[Block<S>]) -> Block<S> {
    let (simd, mut max_logit) = (logits[0].simd, logits[0]);
    for &logit in logits {
        max_logit = max_logit.max(logit);
    }
    let (mut sum, mut weight_sum) = (zero(simd), zero(simd));
    for (&logit, &value) in logits.iter().zip(values) {
        let weight = ((logit - max_logit) * LOG2_E).exp2();
        sum += weight * value;
        weight_sum += weight;
    }
    sum / weight_sum
}
