//! One forecaster step: the members predict, the mixer combines them, and all are updated.

use fearless_simd::Simd;

use super::budget::Budget;
use super::growing_tree::GrowingTree;
use super::members::linear::{Linear, REQUIRED_LAGS};
use super::members::trees::TreeKind;
use super::members::{LINEAR, Member, MemberContext, Members, Outcome};
use super::mixer::PerMember;
use super::mixers::Mixers;
use super::noise::Noise;
use super::scale_model::{Features, ScaleModel};
use super::settings::ForecasterSettings;
use super::thinning::ThinningDecision;
use super::tuning::TUNING;
use crate::error::{Result, ensure_valid_state};
use crate::least_squares::WeightedSample;
use crate::numeric::lanes::{as_flattened, as_flattened_mut, sum_by};
use crate::seasonality::{self, MAX_SEASONS, MAX_WINDOW_LEN};
use crate::stream::{History, Learner, Periods, PredictionContext, Sample, Scaler, Units};

/// The first period search is scheduled after this many samples, when streams differ in jitter.
const FIRST_SEARCH_SAMPLE_COUNT: u64 = 8;

/// The learner inside [`Forecaster`](crate::Forecaster).
#[derive(Debug, Clone)]
pub struct Ensemble {
    pub settings: ForecasterSettings,
    pub members: Members,
    pub mixers: Mixers,
    pub scale_model: ScaleModel,
    pub noise: Noise,
    /// The number of updates, and its value at the next period search.
    pub sample_count: u64,
    pub next_search: u64,
    /// Steps since the last restart. Older history rows may have a different scale.
    pub age: u64,
    /// The node limit per tree.
    pub max_nodes: usize,
    /// Whether the periods were set since the stream last read `history_capacity`.
    pub has_new_periods: bool,
    /// The members' last predicted changes. Padding lanes repeat the linear member's.
    pub predictions: PerMember,
}

impl Ensemble {
    pub fn new(settings: ForecasterSettings, n_inputs: usize) -> Self {
        let members = Members::new(settings.seasons.clone().unwrap_or_default(), n_inputs);
        Self {
            mixers: Mixers::new(members.iter().count()),
            members,
            scale_model: ScaleModel::new(),
            noise: Noise::default(),
            sample_count: 0,
            next_search: FIRST_SEARCH_SAMPLE_COUNT,
            age: 0,
            max_nodes: Budget::new(&settings, n_inputs).nodes,
            has_new_periods: false,
            predictions: PerMember::default(),
            settings,
        }
    }

    pub fn periods(&self) -> &[f64] {
        self.members.linear.periods()
    }

    pub fn weights(&self) -> Vec<(&'static str, f64)> {
        let names = self.members.iter().map(Member::name);
        names.zip(self.mixers.weights(&self.noise)).collect()
    }

    pub fn n_nodes(&self) -> usize {
        let trees = self.members.trees.iter().map(|member| &member.tree);
        trees
            .chain([&self.scale_model.tree])
            .map(GrowingTree::len)
            .sum()
    }

    fn count_valid_rows(&self, history: &History) -> usize {
        (history.len() - REQUIRED_LAGS)
            .min(self.age.saturating_add(1).try_into().unwrap_or(usize::MAX))
    }

    fn predict_next_value(&mut self, history: &History, inputs: &[f64], scaler: &Scaler) -> f64 {
        let y = &history.values()[..REQUIRED_LAGS];
        let context = MemberContext {
            history,
            rows: self.count_valid_rows(history),
            inputs,
            scaler,
            noise: &self.noise,
            last: y[0],
            changes: std::array::from_fn(|lag| y[lag] - y[lag + 1]),
            limits: scaler.compute_extremes(TUNING.range_margin),
        };
        let predictions = as_flattened_mut(&mut self.predictions);
        for (index, member) in self.members.iter_mut().enumerate() {
            predictions[index] = member.predict(&context, &predictions[..index]);
        }
        let linear = predictions[LINEAR];
        predictions[self.mixers.overall.count..].fill(linear);
        for change in predictions {
            *change = context.clip(*change);
        }
        y[0] + self.mixers.mix_predictions(&self.predictions, &self.noise)
    }

    /// `jitter_fraction` makes the models of a fleet search at different steps.
    fn schedule_period_search(&mut self, jitter_fraction: f64) {
        let count = self.sample_count as f64;
        let interval_fraction = if count < 4096.0 { 0.5 } else { 1.5 };
        let mut interval =
            (interval_fraction * count).clamp(32.0, 90_000.0) * (0.5 + jitter_fraction);
        // One search is due just before three weeks of one-minute data. It replaces a nearby one.
        if count < 26_000.0 && count + interval > 20_000.0 {
            interval = 28_000.0 + 2000.0 * jitter_fraction - count;
        }
        self.next_search = self.sample_count.saturating_add(interval as u64);
    }

    #[cold]
    fn detect_periods(&mut self, history: &History, scaler: &Scaler) {
        self.schedule_period_search(history.compute_jitter_fraction());
        if self.sample_count == FIRST_SEARCH_SAMPLE_COUNT {
            return;
        }
        let values = history.collect_observed_values(
            0..MAX_WINDOW_LEN.min(self.count_valid_rows(history)),
            scaler,
        );
        let detected = seasonality::find_periods_with_priors(
            &values,
            self.settings.specified_periods(),
            self.periods(),
        );
        self.has_new_periods = true;
        let is_close = |(new, old): (&f64, &f64)| (new - old).abs() < 0.02 * old;
        if detected.len() == self.periods().len()
            && detected.iter().zip(self.periods()).all(is_close)
        {
            self.members.linear.set_periods(detected);
        } else {
            self.members.linear = Linear::fit_to_history(
                detected,
                history,
                self.count_valid_rows(history),
                scaler,
                &self.noise,
            );
        }
    }

    /// Updates the members. It is separate from `update` to avoid one copy per instruction set.
    fn update_members(&mut self, context: &PredictionContext<Scaler>, sample: Sample) {
        let target = sample.value - context.history.values()[0];
        let (error, noise) = (
            (sample.value - sample.prediction) / sample.gap_factor,
            &self.noise,
        );
        let scale_model_variance = 2.0 * self.scale_model.scale() * self.scale_model.scale();
        let expected_variance =
            noise.recent + TUNING.scale_model_weight * (scale_model_variance - noise.recent);
        let sparse_variance = context.units.compute_sparse_variance();
        let thinning =
            ThinningDecision::new(self.sample_count, noise, error * error / noise.baseline);
        // A spike that the linear member predicted is signal, so it keeps its full weight.
        let relative_variance =
            match self
                .mixers
                .is_linear_member_closer(&self.predictions, target, noise)
            {
                true => 1.0,
                false => noise.compute_relative_variance(error, expected_variance, sparse_variance),
            };
        let outcome = Outcome {
            history: context.history,
            rows: self.count_valid_rows(context.history),
            noise,
            sample: WeightedSample {
                relative_variance: relative_variance * (sample.gap_factor * sample.gap_factor),
                max_variance: TUNING.node_slope_variance / noise.baseline,
                ..WeightedSample::unweighted(target)
            },
            expected_variance: expected_variance + TUNING.sparse_variance_weight * sparse_variance,
            sparse_variance,
            thinning,
            max_nodes: self.max_nodes,
        };
        let predictions = as_flattened(&self.predictions);
        for (member, &prediction) in self.members.iter_mut().zip(predictions) {
            member.update(&outcome, prediction);
        }
        if thinning.is_selected_unconditionally() {
            self.scale_model.update(error, self.max_nodes / 2);
        }
        let mixer_variance = noise.baseline
            + TUNING.expected_variance_weight * (expected_variance - noise.baseline)
            + TUNING.sparse_variance_weight * sparse_variance;
        self.mixers
            .update(&self.predictions, target, noise, mixer_variance);
        let linear_error = (target - predictions[LINEAR]) / sample.gap_factor;
        self.noise
            .update(error, linear_error, context.units.mean_abs_change());

        self.sample_count = self.sample_count.saturating_add(1);
        self.age = self.age.saturating_add(1 + u64::from(sample.gap));
        // A regime change reduces `effective_age`, which schedules the search earlier.
        let latest = self
            .sample_count
            .saturating_add(2 * self.noise.effective_age as u64 + 1000);
        self.next_search = self.next_search.min(latest);
        if self.sample_count >= self.next_search && self.settings.is_period_detection_enabled() {
            self.detect_periods(context.history, context.units);
        }
    }
}

impl Learner for Ensemble {
    type Units = Scaler;
    const HAS_OWN_MEAN: bool = false;

    fn lags(&self) -> usize {
        REQUIRED_LAGS
    }

    fn history_capacity(&self, n_inputs: usize) -> usize {
        Budget::new(&self.settings, n_inputs).compute_history_capacity(self.periods())
    }

    #[inline(always)]
    fn take_capacity_change(&mut self) -> bool {
        std::mem::take(&mut self.has_new_periods)
    }

    fn check_memory_budget(&self, n_inputs: usize) -> Result<()> {
        Budget::validate(&self.settings, n_inputs)
    }

    fn restart(&mut self, n_inputs: usize) {
        if self.sample_count > 0 || self.members.network.scales.n_inputs() != n_inputs {
            *self = Self::new(self.settings.clone(), n_inputs);
            self.has_new_periods = true;
        }
    }

    fn resume(&mut self, n_inputs: usize) -> Result<()> {
        self.settings.validate()?;
        let (periods, specified) = (self.periods(), self.settings.specified_periods());
        let is_detectable = |period: &f64| {
            self.settings.is_period_detection_enabled()
                && (2.0..=MAX_WINDOW_LEN as f64).contains(period)
        };
        let are_valid = periods
            .iter()
            .all(|period| specified.contains(period) || is_detectable(period));
        ensure_valid_state(are_valid && periods.len() <= MAX_SEASONS, "periods")?;
        let kinds = self.members.trees.iter().map(|member| &member.kind);
        ensure_valid_state(kinds.eq(TreeKind::all(n_inputs)), "members")?;
        self.max_nodes = Budget::new(&self.settings, n_inputs).nodes;
        self.members
            .iter_mut()
            .try_for_each(|member| member.resume(n_inputs))?;
        self.mixers.validate(self.members.iter().count())?;
        self.scale_model.resume()?;
        self.noise.validate()
    }

    fn predict(&mut self, context: &PredictionContext<Scaler>) -> f64 {
        self.predict_next_value(context.history, context.inputs, context.units)
    }

    fn error_scale(&mut self, context: &PredictionContext<Scaler>, prediction: f64) -> f64 {
        let change = prediction - context.history.values()[0];
        let cell_std = |kind: TreeKind| {
            self.members.trees[kind as usize]
                .tree
                .compute_local_variance()
                .sqrt()
        };
        let distances = sum_by(as_flattened(&self.predictions), |member_prediction| {
            (member_prediction - change).abs()
        });
        let features = Features {
            prediction,
            cell_error_scale: (cell_std(TreeKind::Lags) + cell_std(TreeKind::Forecast)) / 2.0,
            disagreement: (distances - change.abs()) / 3.0,
            period: self.periods().first().copied(),
        };
        self.scale_model.predict(context, features)
    }

    #[inline(always)]
    fn update<S: Simd>(&mut self, _: S, context: &PredictionContext<Scaler>, sample: Sample) {
        self.update_members(context, sample);
    }

    fn create_simulator(&mut self, scaler: &Scaler) -> impl FnMut(&History, &[f64]) -> f64 {
        |history, inputs| self.predict_next_value(history, inputs, scaler)
    }

    fn known_periods(&self) -> Periods {
        let periods = self.periods().to_vec();
        match self.settings.seasons {
            Some(_) => Periods::Specified(periods),
            None => Periods::Detected(periods),
        }
    }

    fn memory_usage(&self) -> usize {
        self.members.iter().map(Member::memory_usage).sum::<usize>()
            + self.scale_model.tree.memory_usage()
    }
}
