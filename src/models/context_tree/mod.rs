//! The randomized context-tree predictor of Yilmaz and Kozat (2010).

mod batch;
mod learner;
mod partition;
mod predictors;
mod settings;
mod tree;

pub use partition::Cell;
pub use predictors::{Affine, NodePredictors};
pub use settings::{Bounds, Combine, LearningRate, TreeSettings};
pub use tree::Tree;

use crate::error::Result;
use crate::stream::{Learner, Stream};
use crate::tree::{Arena, Path};

/// The paper's predictor. It is competitive with the best partition of the bounds that a binary
/// tree can represent, with one predictor per cell.
///
/// A step visits one node per level, and allocates only for new nodes.
///
/// ```
/// use ctrs::{Affine, Combine, ContextTree, TreeSettings};
///
/// let settings = TreeSettings { combine: Combine::Mean, ..TreeSettings::new(0.0, 1.0) };
/// let mut tree = ContextTree::new(settings, Affine::new(1, 0.01)?)?;
/// let mut value = 0.3;
/// for _ in 0..5000 {
///     tree.update(value, &[])?;
///     value = 3.9 * value * (1.0 - value);
/// }
/// assert!((tree.predict(&[])? - value).abs() < 0.02);
/// # Ok::<(), ctrs::Error>(())
/// ```
pub type ContextTree<P = Affine> = Stream<Tree<P>>;

impl<P: NodePredictors> ContextTree<P> {
    /// Creates an untrained tree.
    pub fn new(settings: TreeSettings, predictors: P) -> Result<Self> {
        settings.validate()?;
        let bounds = Bounds::from(settings.bounds);
        let mut tree = Tree {
            settings,
            arena: Arena::new(),
            predictors,
            sample_count: 0,
            path: Path::default(),
            branch_bits: 0,
        };
        tree.restart(0);
        Ok(Self::from_parts(tree, bounds))
    }

    /// Returns the settings passed to `new`.
    pub fn settings(&self) -> &TreeSettings {
        &self.learner.settings
    }

    /// Returns the node predictors.
    pub fn predictors(&self) -> &P {
        &self.learner.predictors
    }

    /// Returns the number of visited nodes.
    pub fn n_nodes(&self) -> usize {
        self.learner.arena.len() - 1
    }

    /// Returns the paper's η for the next prediction: one weight per level, root first.
    pub fn path_weights(&mut self) -> Vec<f64> {
        self.predict_scaled(&vec![f64::NAN; self.n_inputs().unwrap_or(0)]);
        let (tree, mut path_weights) = (&self.learner, Vec::new());
        tree.path
            .for_each_weight(&tree.arena, |_, weight| path_weights.push(weight));
        path_weights
    }
}
