//! Building blocks of context trees: the node arena and the partition weights.

mod arena;
mod odds;
mod path;

pub(crate) use arena::{Arena, Node};
pub use arena::{MAX_DEPTH, NodeId};
pub(crate) use odds::Odds;
pub(crate) use path::Path;
pub use path::Step;
