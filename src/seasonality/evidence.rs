//! Measures the significance of a period's harmonics against the noise background.

use super::spectrum::{Background, Periodogram};

/// The penalty for including one more octave of harmonics, in nats.
const OCTAVE_PENALTY: f64 = 1.0;
/// An octave with this many nats of evidence is significant on its own.
const SIGNIFICANT_OCTAVE_NATS: f64 = 6.0;

#[derive(Debug, Clone, Copy, Default)]
pub struct Evidence {
    /// The log-likelihood ratio against the noise-only hypothesis.
    pub nats: f64,
    /// The power in excess of the noise, summed over the significant octaves.
    pub excess_power: f64,
    /// The excess power of the significant octaves, weighted by the squared harmonic number.
    pub second_moment: f64,
}

/// Computes the evidence for `period`, excluding harmonics shared with shorter `detected_periods`.
pub fn compute_evidence(
    periodogram: &Periodogram,
    background: &Background,
    period: f64,
    detected_periods: &[f64],
) -> Evidence {
    let (cycle_count, nyquist) = (periodogram.signal_len / period, periodogram.power.len() - 1);
    let is_shared = |harmonic: f64| {
        detected_periods
            .iter()
            .filter(|&&other| other < period)
            .any(|other| {
                let other_harmonic = harmonic * other / period;
                let nearest = f64::from((other_harmonic + 0.5) as u32);
                (other_harmonic - nearest).abs() * periodogram.signal_len < 0.75 * other
            })
    };
    // The log-likelihood ratio for `count` harmonics with a common variance above the noise.
    let compute_log_ratio = |sum: f64, count: f64| {
        // With few cycles, the noise estimates of adjacent harmonics are correlated.
        let independence = if count > 1.0 {
            1.0 - 1.0 / cycle_count
        } else {
            1.0
        };
        if sum > 1.05 * count {
            independence * (sum - count * (1.0 + libm::log(sum / count)))
        } else {
            0.0
        }
    };
    let (mut total, mut octave, mut count) = (Evidence::default(), Evidence::default(), 0.0);
    let (mut pooled, mut pooled_count, mut max_octave_nats) = (0.0, 0.0, 0.0);
    let last_harmonic = (period / 2.0) as u32;
    for (harmonic, bin) in (1u32..).zip(periodogram.iter_harmonic_bins(period)) {
        let (power, (noise, degrees_of_freedom)) =
            (periodogram.power[bin], background.get_level(bin));

        if !is_shared(f64::from(harmonic)) {
            // The Nyquist bin has a cosine component only.
            let weight = if bin == nyquist { 0.5 } else { 1.0 };
            let excess = weight * f64::from(power / noise - 1.0);
            octave.nats +=
                weight * f64::from(transform_to_exponential(power / noise, degrees_of_freedom));
            octave.excess_power += excess;
            octave.second_moment += excess * f64::from(harmonic * harmonic);
            count += weight;
        }
        if harmonic.is_power_of_two() || harmonic == last_harmonic {
            let nats = compute_log_ratio(octave.nats, count);
            total.nats += (nats - OCTAVE_PENALTY).max(0.0);
            // A high octave that is a false positive would inflate the second moment.
            if nats > f64::min(max_octave_nats, SIGNIFICANT_OCTAVE_NATS) {
                total.excess_power += octave.excess_power;
                total.second_moment += octave.second_moment;
                max_octave_nats = nats.max(max_octave_nats);
            }
            (pooled, pooled_count) = (pooled + octave.nats, pooled_count + count);
            (octave, count) = (Evidence::default(), 0.0);
        }
    }
    total.nats = total
        .nats
        .max(compute_log_ratio(pooled, pooled_count) - OCTAVE_PENALTY);

    total
}

/// Transforms an F(2, 2 · `degrees_of_freedom`) variate to a standard exponential variate.
#[inline(always)]
fn transform_to_exponential(ratio: f32, degrees_of_freedom: f32) -> f32 {
    let x = ratio / degrees_of_freedom;
    if x < 1.0 {
        ratio * (6.0 + x) / (6.0 + 4.0 * x) // Padé approximant of the other branch
    } else {
        degrees_of_freedom * libm::logf(1.0 + x)
    }
}
