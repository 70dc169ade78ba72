//! A context tree with custom node predictors: `cargo run --release --example node_means`.

use ctrs::{ContextTree, NodeId, NodePredictors, TreeSettings};

/// Each node predicts the running mean of its values.
#[derive(Default)]
struct Means {
    means_and_counts: Vec<(f64, f64)>,
}

impl NodePredictors for Means {
    fn lags(&self) -> usize {
        0
    }

    fn clear(&mut self, _n_inputs: usize) {
        self.means_and_counts.clear();
    }

    fn push(&mut self) {
        self.means_and_counts.push((0.0, 0.0));
    }

    fn predict(
        &mut self,
        path: &[NodeId],
        _lags: &[f64],
        _inputs: &[f64],
        predictions: &mut [f64],
    ) {
        for (node, prediction) in path.iter().zip(predictions) {
            *prediction = self.means_and_counts[node.index()].0;
        }
    }

    fn update(&mut self, path: &[NodeId], value: f64) {
        for node in path {
            let (mean, count) = &mut self.means_and_counts[node.index()];
            *count += 1.0;
            *mean += (value - *mean) / *count;
        }
    }

    fn bytes_each(&self) -> usize {
        size_of::<(f64, f64)>()
    }
}

fn main() -> ctrs::Result<()> {
    let values: Vec<f64> = std::iter::successors(Some(0.3), |last| Some(3.9 * last * (1.0 - last)))
        .take(10_000)
        .collect();
    let mut tree = ContextTree::new(TreeSettings::new(0.0, 1.0), Means::default())?;
    let predictions = tree.run(&values, &[])?;
    let squared_error: f64 = predictions
        .iter()
        .zip(&values)
        .map(|(prediction, value)| (prediction - value).powi(2))
        .sum();
    println!(
        "mean squared error {:.5}, with {} nodes",
        squared_error / values.len() as f64,
        tree.n_nodes()
    );
    Ok(())
}
