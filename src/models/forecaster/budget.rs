//! Allocation of a forecaster's memory budget.

use super::growing_tree::GrowingTree;
use super::members::linear::{Linear, REQUIRED_LAGS};
use super::members::network::Network;
use super::members::trees::{CURVE_NODE_MULTIPLIER, TreeKind};
use super::settings::ForecasterSettings;
use crate::error::{Error, Result};
use crate::seasonality::{MAX_SEASONS, MAX_WINDOW_LEN, compute_window_len};
use crate::stream::outliers::OutlierFilter;
use crate::stream::{History, Input};

/// Bytes reserved for the structs themselves, excluding their heap allocations.
pub const STRUCT_BYTES: usize = 14_000;
/// The history capacity in rows, sufficient for four weeks of five-minute samples.
const DEFAULT_ROWS: usize = 8400;
const MIN_ROWS: usize = 512;
const MIN_NODES: usize = 7;
/// The maximum node count per tree. Larger trees are no more accurate, and exceed the CPU cache.
const MAX_NODES: usize = 4096;

/// The history and tree capacities that fit after the fixed-size members are accounted for.
pub struct Budget {
    rows: usize,
    /// The history capacity that is reserved in case a long period is detected.
    max_rows: usize,
    /// The node limit per prediction tree. The scale model's tree has half this limit.
    pub nodes: usize,
}

struct Costs {
    fixed: usize,
    /// The memory cost, in bytes, of one additional node in each tree.
    node: usize,
    min_rows: usize,
    target_rows: usize,
}

impl Costs {
    fn new(settings: &ForecasterSettings, n_inputs: usize) -> Self {
        let max_period = settings
            .specified_periods()
            .iter()
            .fold(0, |max_period, period| {
                max_period.max(period.ceil() as usize)
            });
        let n_periods = if settings.is_period_detection_enabled() {
            MAX_SEASONS
        } else {
            settings.specified_periods().len()
        };
        let node = |kind: TreeKind| GrowingTree::compute_node_bytes(kind.width(n_inputs));
        let input_node = match n_inputs {
            0 => 0,
            _ => node(TreeKind::Inputs),
        };
        Self {
            fixed: STRUCT_BYTES
                + n_inputs * Input::BYTES
                + Linear::estimate_bytes(n_periods, n_inputs)
                + Network::estimate_bytes(n_inputs)
                + 2 * node(TreeKind::Lags),
            node: node(TreeKind::Lags) * 5 / 2
                + CURVE_NODE_MULTIPLIER * node(TreeKind::Curve)
                + input_node,
            min_rows: MIN_ROWS.max(max_period + 2 * REQUIRED_LAGS),
            target_rows: DEFAULT_ROWS.max(4 * max_period + 2 * REQUIRED_LAGS),
        }
    }
}

impl Budget {
    /// Computes the budget. `settings` must have passed `validate`.
    pub fn new(settings: &ForecasterSettings, n_inputs: usize) -> Self {
        let costs = Costs::new(settings, n_inputs);
        let free_bytes = settings.memory.saturating_sub(costs.fixed);
        let spare_bytes = free_bytes.saturating_sub(MIN_NODES * costs.node);
        let rows = History::compute_max_capacity(spare_bytes / 2, n_inputs)
            .clamp(costs.min_rows, costs.target_rows);
        let max_rows = match settings.is_period_detection_enabled() {
            true => History::compute_max_capacity(spare_bytes / 5, n_inputs)
                .min(MAX_WINDOW_LEN)
                .max(rows),
            false => rows,
        };
        let history_bytes = History::compute_max_bytes(max_rows, n_inputs)
            + OutlierFilter::compute_max_bytes(max_rows);
        let nodes = free_bytes.saturating_sub(history_bytes) / costs.node;
        Self {
            rows,
            max_rows,
            nodes: nodes.clamp(MIN_NODES, MAX_NODES),
        }
    }

    /// Returns the history capacity while `periods` are in use.
    pub fn compute_history_capacity(&self, periods: &[f64]) -> usize {
        compute_window_len(periods).clamp(self.rows, self.max_rows)
    }

    /// Returns an error if `settings.memory` is too small for the periods and `n_inputs`.
    pub fn validate(settings: &ForecasterSettings, n_inputs: usize) -> Result<()> {
        let costs = Costs::new(settings, n_inputs);
        let min_bytes = costs.fixed
            + History::compute_max_bytes(costs.min_rows, n_inputs)
            + MIN_NODES * costs.node;
        if settings.memory >= min_bytes {
            return Ok(());
        }
        let memory = settings.memory;
        let cause = if n_inputs > 0 {
            format!("{n_inputs} inputs")
        } else {
            "these seasons".into()
        };
        Err(Error::argument(
            "memory",
            format_args!("must be at least {min_bytes} bytes for {cause}, got {memory}"),
        ))
    }
}
