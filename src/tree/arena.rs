//! Stores nodes in one flat vector, so that only visited nodes use memory.

use std::collections::TryReserveError;
use std::ops::{Index, IndexMut};

use super::odds::Odds;
use crate::error::{Result, ensure_valid_state};

/// The maximum tree depth. At this depth a cell spans 2⁻³² of the bounds.
pub const MAX_DEPTH: usize = 32;

/// The index of a node in its tree. Nodes are numbered in creation order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct NodeId(pub(crate) u32);

impl NodeId {
    pub(crate) const FIRST: Self = Self(0);

    pub(crate) const fn from_index(index: usize) -> Self {
        Self(index as u32)
    }

    /// Returns the node's index as a `usize`.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<NodeId> for usize {
    #[inline(always)]
    fn from(node: NodeId) -> Self {
        node.index()
    }
}

#[derive(Debug, Clone)]
pub struct Node<T> {
    /// The lower and upper child. A child's index exceeds its parent's, so `FIRST` means no child.
    pub children: [NodeId; 2],
    pub odds: Odds,
    pub cell: T,
}

#[derive(Debug, Clone)]
pub struct Arena<T>(pub Vec<Node<T>>);

impl<T> Arena<T> {
    pub const NODE_BYTES: usize = size_of::<Node<T>>();

    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Reserves capacity for exactly `additional` more nodes.
    pub fn reserve(&mut self, additional: usize) {
        self.0.reserve_exact(additional);
    }

    pub fn try_reserve(&mut self, additional: usize) -> std::result::Result<(), TryReserveError> {
        self.0.try_reserve_exact(additional)
    }

    pub fn spare_capacity(&self) -> usize {
        self.0.capacity() - self.0.len()
    }

    /// Adds a node with no children and even odds.
    pub fn push(&mut self, cell: T) -> NodeId {
        self.0.push(Node {
            children: [NodeId::FIRST; 2],
            odds: Odds::EVEN,
            cell,
        });
        NodeId::from_index(self.0.len() - 1)
    }

    pub fn nodes(&self) -> &[Node<T>] {
        &self.0
    }

    pub fn nodes_mut(&mut self) -> &mut [Node<T>] {
        &mut self.0
    }

    /// Removes the nodes whose `keep_mask` entry is false. It must be false for their descendants too.
    pub fn retain(&mut self, keep_mask: &[bool]) {
        let mut next_id = 0..;
        let new_ids: Vec<NodeId> = keep_mask
            .iter()
            .map(|&keep| {
                keep.then(|| next_id.next())
                    .flatten()
                    .map_or(NodeId::FIRST, NodeId)
            })
            .collect();
        let mut keep_flags = keep_mask.iter();
        self.0.retain(|_| keep_flags.next() == Some(&true));
        for node in &mut self.0 {
            node.children = node.children.map(|child| new_ids[child.index()]);
        }
    }

    /// Validates that deserialized nodes form one tree under `root`, no deeper than `depth`.
    pub fn validate(&self, root: NodeId, depth: usize) -> Result<()> {
        ensure_valid_state(root.index() < self.len() && depth <= MAX_DEPTH, "tree")?;
        let mut depths = vec![None; self.len()];
        depths[root.index()] = Some(0);
        for (index, node) in self.0.iter().enumerate() {
            ensure_valid_state(node.odds.is_valid(), "weight")?;
            ensure_valid_state(index < root.index() || depths[index].is_some(), "tree")?;
            let child_depth = depths[index].map_or(usize::MAX, |parent_depth| parent_depth + 1);
            for child in node
                .children
                .into_iter()
                .filter(|&child| child != NodeId::FIRST)
            {
                let has_no_parent = depths.get(child.index()) == Some(&None);
                ensure_valid_state(
                    child.index() > index && has_no_parent && child_depth <= depth,
                    "tree",
                )?;
                depths[child.index()] = Some(child_depth);
            }
        }
        Ok(())
    }
}

impl<T> Index<NodeId> for Arena<T> {
    type Output = Node<T>;

    #[inline(always)]
    fn index(&self, node: NodeId) -> &Node<T> {
        &self.0[node.index()]
    }
}

impl<T> IndexMut<NodeId> for Arena<T> {
    #[inline(always)]
    fn index_mut(&mut self, node: NodeId) -> &mut Node<T> {
        &mut self.0[node.index()]
    }
}
