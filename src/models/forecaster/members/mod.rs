//! The members of the ensemble. To add one, implement [`Member`] and list it in `members!`.

pub mod linear;
mod member;
pub mod network;
mod season;
pub mod simple;
pub mod trees;

use linear::Linear;
pub use member::{LINEAR, Member, MemberContext, Outcome};
use network::Network;
use simple::{Persistence, ShortMemoryRegression};
use trees::{TreeKind, TreeMember};

pub const MAX_MEMBERS: usize = 8;

#[derive(Debug, Clone)]
pub struct Members {
    pub persistence: Persistence,
    pub linear: Linear,
    pub short_memory: ShortMemoryRegression,
    pub network: Network,
    /// The tree members, one per kind in `TreeKind::all`.
    pub trees: Vec<TreeMember>,
}

/// Iterates over the members in prediction order, borrowed as `$borrow`.
macro_rules! members {
    ($all:ident, $($borrow:tt)+) => {{
        let fixed_members: [$($borrow)+ dyn Member; 4] = [
            $($borrow)+ $all.persistence,
            $($borrow)+ $all.linear,
            $($borrow)+ $all.short_memory,
            $($borrow)+ $all.network,
        ];
        let trees = ($($borrow)+ $all.trees).into_iter();
        fixed_members.into_iter().chain(trees.map(|tree| tree as $($borrow)+ dyn Member))
    }};
}

impl Members {
    pub fn new(periods: Vec<f64>, n_inputs: usize) -> Self {
        let new_tree = |&kind| TreeMember::new(kind, n_inputs);
        Self {
            persistence: Persistence,
            linear: Linear::new(periods, n_inputs),
            short_memory: ShortMemoryRegression::new(),
            network: Network::new(n_inputs),
            trees: TreeKind::all(n_inputs).iter().map(new_tree).collect(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &dyn Member> {
        members!(self, &)
    }

    #[inline(always)]
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut dyn Member> {
        members!(self, &mut)
    }
}
