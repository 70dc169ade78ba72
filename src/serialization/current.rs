//! Conversions between the live models and the current format version.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::record::{Record, same_fields, same_variants};
use super::{v2, v3};
use crate::error::{Result, ensure_valid_state};
use crate::least_squares::Regressions;
use crate::models::context_tree::{Affine, Bounds, Combine, LearningRate, Tree, TreeSettings};
use crate::models::forecaster::growing_tree::{Cell, GrowingTree};
use crate::models::forecaster::members::network::features::{Moments, Scales};
use crate::models::forecaster::members::network::{Network, layers::Weights, matrix::Row};
use crate::models::forecaster::members::trees::{TreeKind, TreeMember};
use crate::models::forecaster::members::{
    MAX_MEMBERS, Members, linear::Linear, simple::ShortMemoryRegression,
};
use crate::models::forecaster::{
    ForecasterSettings,
    ensemble::Ensemble,
    mixer::{Mixer, PerMember},
    mixers::Mixers,
    noise::Noise,
    scale_model::ScaleModel,
};
use crate::models::rls;
use crate::numeric::lanes::{as_flattened, as_flattened_mut};
use crate::stream::outliers::{Excursion, LevelShift, OutlierFilter, PastExcursion, Threshold};
use crate::stream::scaler::{CollapseDetector, Statistics};
use crate::stream::{History, Input, IntervalTracker, Learner, Scaler, Stream, Support};
use crate::tree::{Arena, Node, NodeId, Odds};

same_fields! {
    v2::IntervalTracker => IntervalTracker { magnitudes, below, above, count, gap_growth }
    v3::Input => Input { scaler, last, mean, lagged_product, square, count, is_unconfirmed }
    v3::Scaler => Scaler { origin, unit, last, repeats, repeat_fraction, missing, statistics, collapse }
    v3::Statistics => Statistics {
        centre, variance, change, changes, low, high, relative_variance, winsorized_count
    }
    v3::CollapseDetector => CollapseDetector { peak_change, small_change_count, min_restart_steps }
    v3::Support => Support { bounds, has_explicit_bounds, negative, fraction, zeros, is_empty }
    v3::Bounds => Bounds { low, high }

    v3::OutlierFilter => OutlierFilter { threshold, excursion, shift, past_excursions }
    v3::Threshold => Threshold { last_value, last_error, mean_error, peak_errors, count }
    v3::Excursion => Excursion { values, count, start_step, jump, limit, error_scale }
    v3::LevelShift => LevelShift {
        excursion, expiry_step, offset, gain, origin_and_unit, threshold, intervals, support
    }
    v3::PastExcursion => PastExcursion { start_step, end_step, jump, values }

    v2::Odds => Odds { stop, descend, excess }

    v2::RlsLearner => rls::Linear {
        order, forgetting, regression, relative_variance, outlier_steps; regressors
    }

    v2::TreeSettings => TreeSettings { bounds, depth, context, learning_rate, combine, seed, memory }
    v2::Affine => Affine { order, ridge, regressions; regressors }

    v2::Ensemble => Ensemble {
        settings, members, mixers, scale_model, noise, sample_count, next_search, age; max_nodes,
        has_new_periods, predictions
    }
    v2::ForecasterSettings => ForecasterSettings { seasons, search, memory }
    v2::Members => Members { linear, short_memory, network, trees; persistence }
    v2::Mixers => Mixers { overall, by_regime, linear_skill }
    v2::Linear => Linear { periods, regression, coefficients, updates; regressors, seasons }
    v2::ShortMemoryRegression => ShortMemoryRegression { regression; regressors }
    v2::Network => Network {
        scales, weights, momentum, squares, average, variance, sample_count, steps, samples_since_training, interval; standardizer
    }
    v2::Moments => Moments { mean, variance }
    v2::Weights => Weights { first, second, biases, output }
    v2::TreeMember => TreeMember { kind, tree }
    v2::GrowingTree => GrowingTree { arena, regressions, clock; workspace }
    v2::Cell => Cell { context, threshold, count, variance, last_used }
    v2::ScaleModel => ScaleModel { tree; running_scale, factor_sqrt }
    v2::Noise => Noise { recent, baseline, linear, count, long_run, effective_age }
}

same_variants! {
    v2::LearningRate => LearningRate { Scaled, Fixed(rate), Doubling }
    v2::Combine => Combine { Sample, Mean }
    v2::TreeKind => TreeKind { Curve, Lags, Forecast, Inputs }
}

impl<L: Learner, SL: Record<L>, SU: Record<L::Units>> Record<Stream<L>> for v3::Stream<SL, SU> {
    fn from_live(live: &Stream<L>) -> Self {
        Self {
            learner: Record::from_live(&live.learner),
            units: Record::from_live(&live.units),
            history: Record::from_live(&live.history),
            intervals: Record::from_live(&live.intervals),
            support: Some(Record::from_live(&live.support)),
            outliers: Record::from_live(&live.outliers),
            missing_values: live.missing_values.clone(),
            inputs: Record::from_live(&live.inputs),
            steps: live.steps,
            gap: live.gap,
        }
    }

    fn restore(self) -> Result<Stream<L>> {
        let support: Option<Support> = self.support.restore()?;
        let mut stream = Stream {
            learner: self.learner.restore()?,
            units: self.units.restore()?,
            history: self.history.restore()?,
            intervals: self.intervals.restore()?,
            support: support.unwrap_or_default(),
            outliers: self.outliers.restore()?,
            missing_values: self.missing_values,
            inputs: self.inputs.restore()?,
            steps: self.steps,
            gap: self.gap,
            scaled_inputs: Vec::new(),
            cached_prediction: None,
            last_prediction: (0.0, 0.0),
        };
        stream.resume()?;
        if support.is_none() {
            stream.support = stream
                .support
                .infer_from_history(&stream.history, &stream.units);
        }
        Ok(stream)
    }
}

impl Record<History> for v2::History {
    fn from_live(live: &History) -> Self {
        let inputs = (0..live.n_inputs()).map(|index| live.input(index).to_vec());
        Self {
            values: live.values().to_vec(),
            errors: live.errors().to_vec(),
            inputs: inputs.collect(),
        }
    }

    fn restore(self) -> Result<History> {
        History::from_channels(self.values, self.errors, self.inputs)
    }
}

impl Record<Regressions> for v2::Regressions {
    fn from_live(live: &Regressions) -> Self {
        let [variances, gains, factors] = live.to_factors();
        Self {
            width: live.width(),
            variances,
            gains,
            factors,
        }
    }

    fn restore(self) -> Result<Regressions> {
        Regressions::from_factors(self.width, [&self.variances, &self.gains, &self.factors])
    }
}

impl<T, R: Record<T>> Record<Arena<T>> for Vec<v2::Node<R>> {
    fn from_live(live: &Arena<T>) -> Self {
        let node = |node: &Node<T>| v2::Node {
            children: node.children.map(|child| child.0),
            odds: Record::from_live(&node.odds),
            cell: R::from_live(&node.cell),
        };
        live.nodes().iter().map(node).collect()
    }

    fn restore(self) -> Result<Arena<T>> {
        let node = |node: v2::Node<R>| {
            Ok(Node {
                children: node.children.map(NodeId),
                odds: node.odds.restore()?,
                cell: node.cell.restore()?,
            })
        };
        self.into_iter().map(node).collect::<Result<_>>().map(Arena)
    }
}

/// Node predictors are serialized by their own serde implementations.
impl<P: Clone> Record<Tree<P>> for v2::Tree<P> {
    fn from_live(live: &Tree<P>) -> Self {
        Self {
            settings: Record::from_live(&live.settings),
            arena: Record::from_live(&live.arena),
            predictors: live.predictors.clone(),
            sample_count: live.sample_count,
        }
    }

    fn restore(self) -> Result<Tree<P>> {
        Ok(Tree {
            settings: self.settings.restore()?,
            arena: self.arena.restore()?,
            predictors: self.predictors,
            sample_count: self.sample_count,
            path: Default::default(),
            branch_bits: 0,
        })
    }
}

impl Serialize for Affine {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        v2::Affine::from_live(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Affine {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        v2::Affine::deserialize(deserializer)?
            .restore()
            .map_err(serde::de::Error::custom)
    }
}

impl Record<Mixer> for v2::Mixer {
    fn from_live(live: &Mixer) -> Self {
        let unpad = |padded: &PerMember| as_flattened(padded)[..live.count].to_vec();
        Self {
            regrets: unpad(&live.regrets),
            squares: unpad(&live.squares),
            weights: unpad(&live.weights),
        }
    }

    fn restore(self) -> Result<Mixer> {
        let count = self.weights.len();
        let pad = |members: Vec<f64>| {
            ensure_valid_state(members.len() == count && count <= MAX_MEMBERS, "mixer")?;
            let mut padded = PerMember::default();
            as_flattened_mut(&mut padded)[..count].copy_from_slice(&members);
            Ok(padded)
        };
        Ok(Mixer {
            count,
            regrets: pad(self.regrets)?,
            squares: pad(self.squares)?,
            weights: pad(self.weights)?,
        })
    }
}

impl Record<Scales> for Vec<[v2::Moments; 2]> {
    fn from_live(live: &Scales) -> Self {
        Record::from_live(&live.0)
    }

    fn restore(self) -> Result<Scales> {
        self.restore().map(Scales)
    }
}

impl Record<Row> for [f32; 16] {
    fn from_live(live: &Row) -> Self {
        live.0
    }

    fn restore(self) -> Result<Row> {
        Ok(Row(self))
    }
}
