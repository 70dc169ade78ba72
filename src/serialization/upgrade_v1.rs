//! Migration from format version 1 to version 2. It maps plain data without validation.

use super::{v1, v2};

impl<L1, U1, L2: From<L1>, U2: From<U1>> From<v1::Stream<L1, U1>> for v2::Stream<L2, U2> {
    fn from(old: v1::Stream<L1, U1>) -> Self {
        Self {
            learner: old.learner.into(),
            units: old.units.into(),
            history: old.history,
            intervals: old.intervals.into(),
            support: None,
            inputs: old.inputs.into_iter().map(Into::into).collect(),
            steps: old.steps,
            gap: old.gap,
        }
    }
}

impl From<v1::Input> for v2::Input {
    fn from(old: v1::Input) -> Self {
        Self {
            scaler: old.scaler.into(),
            last: old.last,
            mean: old.mean,
            lagged_product: old.lagged_product,
            square: old.square,
            count: old.count,
        }
    }
}

impl From<v1::Scaler> for v2::Scaler {
    fn from(old: v1::Scaler) -> Self {
        Self {
            origin: old.origin,
            unit: old.unit,
            last: old.last,
            centre: old.centre,
            variance: old.variance,
            change: old.change,
            low: old.low,
            high: old.high,
            relative_variance: old.relative_variance,
            changes: old.changes,
            repeats: old.repeats,
            outliers: old.outliers,
            repeat_fraction: 0.0,
            missing: 0,
            pending_outlier: None,
            peak_change: old.peak_change,
            small_change_count: old.small_change_count,
            min_restart_steps: old.min_restart_steps,
        }
    }
}

impl From<v1::Bounds> for v2::Bounds {
    fn from(old: v1::Bounds) -> Self {
        Self {
            low: old.low,
            high: old.high,
            outlier_value: 0.0,
            outlier_rows: 0,
        }
    }
}

impl From<v1::IntervalTracker> for v2::IntervalTracker {
    fn from(old: v1::IntervalTracker) -> Self {
        Self {
            magnitudes: old.magnitudes,
            below: old.below,
            above: old.above,
            count: old.count,
            gap_growth: 1.0,
        }
    }
}

impl From<v1::RlsLearner> for v2::RlsLearner {
    fn from(old: v1::RlsLearner) -> Self {
        Self {
            order: old.order,
            forgetting: old.forgetting,
            regression: old.regression,
            relative_variance: old.relative_variance,
            outlier_steps: old.outlier_steps,
        }
    }
}

fn to_float_periods(periods: Vec<usize>) -> Vec<f64> {
    periods.into_iter().map(|period| period as f64).collect()
}

impl From<v1::Ensemble> for v2::Ensemble {
    fn from(old: v1::Ensemble) -> Self {
        let mixer = v2::Mixer::from(old.mixer);
        let trees = [
            (v2::TreeKind::Curve, Some(old.curve_tree)),
            (v2::TreeKind::Lags, Some(old.lag_tree)),
            (v2::TreeKind::Forecast, Some(old.forecast_tree)),
            (v2::TreeKind::Inputs, old.input_tree),
        ];
        let member = |(kind, tree): (_, Option<v1::GrowingTree>)| {
            Some(v2::TreeMember {
                kind,
                tree: tree?.into(),
            })
        };
        Self {
            settings: v2::ForecasterSettings {
                seasons: old.settings.seasons.map(to_float_periods),
                search: false,
                memory: old.settings.memory,
            },
            members: v2::Members {
                linear: v2::Linear {
                    periods: to_float_periods(old.linear.periods),
                    regression: old.linear.regression,
                    coefficients: Vec::new(),
                    updates: 0,
                },
                short_memory: v2::ShortMemoryRegression {
                    regression: old.short_memory,
                },
                network: old.network.into(),
                trees: trees.into_iter().filter_map(member).collect(),
            },
            mixers: v2::Mixers {
                by_regime: [mixer.clone(), mixer.clone()],
                overall: mixer,
                linear_skill: 0.0,
            },
            scale_model: v2::ScaleModel {
                tree: old.scale_model.tree.into(),
            },
            noise: old.noise.into(),
            sample_count: old.sample_count,
            next_search: old.next_search,
            // Version 1 cleared its history on restart, so every row is valid for training.
            age: u64::MAX,
        }
    }
}

impl From<v1::Network> for v2::Network {
    fn from(old: v1::Network) -> Self {
        Self {
            scales: old.scales,
            weights: old.weights,
            momentum: old.momentum,
            squares: old.squares,
            average: old.average,
            variance: old.variance,
            sample_count: old.sample_count,
            steps: old.steps,
            samples_since_training: old.samples_since_training,
            interval: 2,
        }
    }
}

impl From<v1::GrowingTree> for v2::GrowingTree {
    fn from(old: v1::GrowingTree) -> Self {
        let node = |node: v1::Node<v1::Cell>| v2::Node {
            children: node.children,
            odds: node.odds,
            cell: node.cell.into(),
        };
        Self {
            arena: old.arena.into_iter().map(node).collect(),
            regressions: old.regressions,
            clock: old.clock,
        }
    }
}

impl From<v1::Cell> for v2::Cell {
    fn from(old: v1::Cell) -> Self {
        Self {
            context: old.context,
            threshold: old.threshold,
            count: old.count,
            variance: old.variance,
            last_used: old.last_used,
        }
    }
}

impl From<v1::Mixer> for v2::Mixer {
    fn from(old: v1::Mixer) -> Self {
        let unpad = |padded: [f64; 8]| padded.into_iter().take(old.count).collect();
        Self {
            regrets: unpad(old.regrets),
            squares: unpad(old.squares),
            weights: unpad(old.weights),
        }
    }
}

impl From<v1::Noise> for v2::Noise {
    fn from(old: v1::Noise) -> Self {
        Self {
            recent: old.recent,
            baseline: old.baseline,
            linear: old.linear,
            count: old.count,
            long_run: old.baseline,
            effective_age: 0.0,
        }
    }
}
