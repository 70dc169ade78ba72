//! The distribution of one step under one scenario.
//!
//! A latent quantile function is piecewise linear in the log-odds of the level, which gives
//! exponential tails. A `Domain` rounds and clamps its values. A tilt, added to the log-odds, makes
//! the mean of the result equal to a separate estimate. The tilt shifts a logistic distribution,
//! and multiplies the event rate of a sparse one without changing the event sizes.

use std::f64::consts::PI;
use std::sync::LazyLock;

use super::distribution::{KNOT_COUNT, LEVELS, MEDIAN};
use crate::numeric::{clamp, clamp_max};

/// The knots, and an extrapolated vertex at each end.
const VERTEX_COUNT: usize = KNOT_COUNT + 2;
/// The log-odds of the end vertices, beyond which the quantile function is constant.
const MAX_LOG_ODDS: f64 = 12.9;
static VERTEX_LOG_ODDS: LazyLock<[f64; VERTEX_COUNT]> =
    LazyLock::new(|| pad_knots(-MAX_LOG_ODDS, LEVELS.map(compute_log_odds), MAX_LOG_ODDS));

/// The `max_tilt` of a mean that must hold. It multiplies the odds by up to 400.
pub const MAX_TILT: f64 = 6.0;
/// A larger tilt would collapse the 90% interval onto a limit near the mean.
pub const MAX_MODERATE_TILT: f64 = 2.0;

/// The maximum distance between quadrature nodes, in log-odds.
const NODE_SPACING: f64 = 0.5;
/// Up to this many integers between two vertices, each has a quadrature node, which is exact.
const MAX_ENUMERATED_COUNT: f64 = 8.0;
const TILT_TOLERANCE: f64 = 3e-3;
const MAX_NEWTON_ITERATIONS: usize = 20;

/// The values that a forecast can take, in the user's units.
#[derive(Debug, Clone, Copy)]
pub struct Domain {
    pub limits: (f64, f64),
    pub is_integer: bool,
}

impl Domain {
    /// Returns the value in the domain that is nearest to `latent`.
    pub fn project(self, latent: f64) -> f64 {
        match self.is_integer {
            true => clamp(latent.round() + 0.0, self.limits),
            false => clamp(latent, self.limits),
        }
    }

    /// Removes a limit that `mean` violates, since no distribution within it has that mean.
    pub fn admit_mean(self, mean: f64) -> Self {
        let (low, high) = self.limits;
        let limits = (
            if mean < low { f64::NEG_INFINITY } else { low },
            if mean > high { f64::INFINITY } else { high },
        );
        Self { limits, ..self }
    }
}

/// The map y → `scale` · y + `offset` + noise of `variance`, with `scale` ≥ 0.
#[derive(Debug, Clone, Copy)]
pub struct Effect {
    pub scale: f64,
    pub offset: f64,
    pub variance: f64,
}

#[derive(Debug, Clone)]
pub struct Marginal {
    /// The latent quantiles at `VERTEX_LOG_ODDS`, in ascending order.
    vertices: [f64; VERTEX_COUNT],
    /// The estimate of the mean. After `fit_tilt`, it is the mean of the distribution.
    pub mean: f64,
    /// The maximum magnitude of the tilt, which expresses the confidence in `mean`.
    pub max_tilt: f64,
    tilt: f64,
}

impl Marginal {
    /// `knots` are the quantiles at `LEVELS`.
    pub fn new(knots: [f64; KNOT_COUNT], mean: f64, max_tilt: f64) -> Self {
        let [end, outer, inner, ..] = *VERTEX_LOG_ODDS;
        let extrapolate = |outer_knot: f64, inner_knot: f64| {
            outer_knot + (outer_knot - inner_knot) * (end - outer) / (outer - inner)
        };
        let low = extrapolate(knots[0], knots[1]);
        let high = extrapolate(knots[KNOT_COUNT - 1], knots[KNOT_COUNT - 2]);
        Self {
            vertices: pad_knots(low, knots, high),
            mean,
            max_tilt,
            tilt: 0.0,
        }
    }

    /// Applies `effect`. Its noise is logistic, and is added in quadrature to the distance of each
    /// quantile from the median.
    pub fn apply_effect(&mut self, effect: Effect) {
        let transform = |value: f64| effect.offset + effect.scale * value;
        (self.vertices, self.mean) = (self.vertices.map(transform), transform(self.mean));
        if effect.variance > 0.0 {
            let (median, noise_scale) = (
                self.vertices[MEDIAN + 1],
                (3.0 * effect.variance).sqrt() / PI,
            );
            for (vertex, &log_odds) in self.vertices.iter_mut().zip(&*VERTEX_LOG_ODDS) {
                let (distance, noise) = (*vertex - median, noise_scale * log_odds);
                let squared_distance = distance * distance + noise * noise;
                *vertex = median
                    + clamp_max(squared_distance, f64::MAX)
                        .sqrt()
                        .copysign(log_odds);
            }
        }
    }

    /// Makes `mean` the mean in `domain`, which must admit it. Its distance from the median counts
    /// as an independent error. If a moderate tilt is not enough, the distribution is contracted
    /// towards the limit near `mean`. `nodes` is a reusable buffer.
    pub fn impose_mean(&mut self, mean: f64, domain: Domain, nodes: &mut Vec<(f64, f64)>) {
        let offset = mean - self.vertices[MEDIAN + 1];
        self.apply_effect(Effect {
            scale: 1.0,
            offset,
            variance: offset * offset,
        });
        (self.mean, self.max_tilt) = (mean, MAX_MODERATE_TILT);
        self.fit_tilt(domain, nodes);
        if self.mean == mean {
            return;
        }
        let limit = if mean < self.mean {
            domain.limits.0
        } else {
            domain.limits.1
        };
        if limit.is_finite() {
            let scale = (mean - limit) / (self.mean - limit);
            self.apply_effect(Effect {
                scale,
                offset: limit * (1.0 - scale),
                variance: 0.0,
            });
        }
        (self.mean, self.max_tilt) = (mean, MAX_TILT);
        self.fit_tilt(domain, nodes);
    }

    /// Solves for the tilt that gives `mean` in `domain`, by Newton's method. If `max_tilt` is not
    /// enough, `mean` becomes the nearest attainable value. `nodes` is a reusable buffer.
    pub fn fit_tilt(&mut self, domain: Domain, nodes: &mut Vec<(f64, f64)>) {
        self.build_quadrature(domain, nodes);
        let minimum = domain.project(self.vertices[0]);
        for iteration in 1..=MAX_NEWTON_ITERATIONS {
            let tilt_odds = libm::exp(self.tilt);
            let (mut excess, mut derivative) = (0.0, f64::MIN_POSITIVE);
            for &(width, odds) in nodes.iter() {
                let survival = tilt_odds / (tilt_odds + odds);
                excess += width * survival;
                derivative += width * survival * (1.0 - survival);
            }
            let newton_step = clamp((self.mean - minimum - excess) / derivative, (-1.0, 1.0));
            let tilt = clamp(self.tilt + newton_step, (-self.max_tilt, self.max_tilt));
            if newton_step.abs() < TILT_TOLERANCE {
                self.tilt = tilt;
                return;
            }
            if tilt == self.tilt || iteration == MAX_NEWTON_ITERATIONS {
                self.mean = clamp(minimum + excess, domain.limits);
                return;
            }
            self.tilt = tilt;
        }
    }

    /// Discretizes the integral of the survival function, which is the mean minus the minimum, by
    /// the midpoint rule. Each node is a width, and the untilted odds of a value below its midpoint.
    fn build_quadrature(&self, domain: Domain, nodes: &mut Vec<(f64, f64)>) {
        static UNCLAMPED_GRIDS: LazyLock<[NodeGrid; VERTEX_COUNT - 1]> = LazyLock::new(|| {
            std::array::from_fn(|segment| NodeGrid::new(segment, (0.0, 1.0), None))
        });
        nodes.clear();
        let values = self.vertices.map(|vertex| domain.project(vertex));
        for (segment, &[low, high]) in values.array_windows().enumerate() {
            let (start, end) = (self.vertices[segment], self.vertices[segment + 1]);
            let grid = if high <= low {
                continue;
            } else if !domain.is_integer && (low, high) == (start, end) {
                UNCLAMPED_GRIDS[segment]
            } else {
                let fractions = [low, high].map(|value| (value - start) / (end - start));
                NodeGrid::new(
                    segment,
                    fractions.into(),
                    domain.is_integer.then_some(high - low),
                )
            };
            let (width, mut odds) = ((high - low) / grid.count as f64, grid.first_odds);
            for _ in 0..grid.count {
                nodes.push((width, odds));
                odds *= grid.odds_ratio;
            }
        }
    }

    /// Returns the latent quantile at the level with the given `log_odds`.
    pub fn compute_quantile(&self, log_odds: f64) -> f64 {
        interpolate(
            &*VERTEX_LOG_ODDS,
            &self.vertices,
            log_odds + self.tilt,
            true,
        )
    }

    /// Returns the probability of a latent value below `value`, or equal to it if `is_inclusive`.
    pub fn compute_cdf(&self, value: f64, is_inclusive: bool) -> f64 {
        let log_odds = interpolate(&self.vertices, &*VERTEX_LOG_ODDS, value, is_inclusive);
        compute_probability(log_odds - self.tilt)
    }

    /// Returns the latent value and the cumulative probability of each vertex.
    pub fn iterate_vertices(&self) -> impl Iterator<Item = (f64, f64)> {
        let to_probability = |log_odds: &f64| compute_probability(log_odds - self.tilt);
        (self.vertices.into_iter()).zip(VERTEX_LOG_ODDS.iter().map(to_probability))
    }
}

/// Quadrature nodes between two vertices. They are evenly spaced, so their odds are geometric.
#[derive(Clone, Copy)]
struct NodeGrid {
    count: usize,
    first_odds: f64,
    odds_ratio: f64,
}

impl NodeGrid {
    /// Covers the fractions `low` to `high` of `segment`. In an integer domain, the value rises by
    /// `integer_count` there.
    fn new(segment: usize, (low, high): (f64, f64), integer_count: Option<f64>) -> Self {
        let start = VERTEX_LOG_ODDS[segment];
        let span = VERTEX_LOG_ODDS[segment + 1] - start;
        let regular_count = (span / NODE_SPACING).ceil();
        let count = integer_count
            .filter(|&count| count <= regular_count.max(MAX_ENUMERATED_COUNT))
            .map_or(regular_count, f64::ceil);
        let spacing = (high - low) / count;
        let to_log_odds = |fraction: f64| span * clamp(fraction, (0.0, 1.0));
        Self {
            count: count as usize,
            first_odds: libm::exp(start + to_log_odds(low + 0.5 * spacing)),
            odds_ratio: libm::exp(to_log_odds(spacing)),
        }
    }
}

fn pad_knots(first: f64, knots: [f64; KNOT_COUNT], last: f64) -> [f64; VERTEX_COUNT] {
    let mut vertices = [first; VERTEX_COUNT];
    vertices[1..=KNOT_COUNT].copy_from_slice(&knots);
    vertices[KNOT_COUNT + 1] = last;
    vertices
}

pub fn compute_log_odds(probability: f64) -> f64 {
    libm::log(probability / (1.0 - probability))
}

fn compute_probability(log_odds: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-log_odds))
}

/// Interpolates linearly in non-decreasing `xs` and `ys`, with constant extrapolation. If several
/// `xs` equal `x`, it selects the last if `is_inclusive`, and otherwise the first.
pub fn interpolate(xs: &[f64], ys: &[f64], x: f64, is_inclusive: bool) -> f64 {
    let upper = xs.partition_point(|&vertex| vertex < x || (is_inclusive && vertex == x));
    if upper == 0 || upper == xs.len() {
        return ys[upper.saturating_sub(1)];
    }
    let weight = (x - xs[upper - 1]) / (xs[upper] - xs[upper - 1]);
    // Rounding could exceed the next vertex, and so break monotonicity.
    clamp_max(
        ys[upper - 1] + weight * (ys[upper] - ys[upper - 1]),
        ys[upper],
    )
}
