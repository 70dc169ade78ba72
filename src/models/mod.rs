//! The stream models. Each is a [`Stream`](crate::Stream) that wraps a learner.

pub mod any;
pub mod context_tree;
pub mod detector;
pub mod forecaster;
pub mod multivariate;
pub mod rls;
mod tuning;
