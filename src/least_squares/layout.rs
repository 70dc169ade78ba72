//! Memory layout of a regression.
//!
//! Regressors are grouped in blocks of one SIMD vector. Each block has a one-vector slot for its
//! variances, one for its gains, and one for each column of its rows of L.

use std::ops::Range;

use crate::numeric::lanes::LANE_COUNT;

pub const VARIANCE: usize = 0;
pub const GAIN: usize = 1;
pub const FIRST_COLUMN: usize = 2;
/// Slots per block kept from prediction to update: z, and the prefix sums of θ·z and z²/D.
pub const STAGED_SLOTS: usize = 3;

#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub width: usize,
    /// Regressors per block. It determines the summation order, so it depends on `width` alone.
    pub block: usize,
}

impl Layout {
    #[inline(always)]
    pub fn new(width: usize) -> Self {
        let block = match width {
            ..=2 => 2,
            3..=4 => 4,
            _ => LANE_COUNT,
        };
        Self { width, block }
    }

    #[inline(always)]
    pub fn block_count(self) -> usize {
        self.width.div_ceil(self.block)
    }

    /// Returns the number of columns of L below the diagonal in the diagonal tile of `block`.
    #[inline(always)]
    pub fn count_diagonal_columns(self, block: usize) -> usize {
        (self.width - 1 - block * self.block).min(self.block - 1)
    }

    #[inline(always)]
    pub fn get_first_slot(self, block: usize) -> usize {
        block * (self.block + 1) + block * block.saturating_sub(1) * (self.block / 2)
    }

    /// Returns the index range of `block` within its regression.
    #[inline(always)]
    pub fn get_block_range(self, block: usize) -> Range<usize> {
        let slots = FIRST_COLUMN + block * self.block + self.count_diagonal_columns(block);
        let start = self.get_first_slot(block) * self.block;
        start..start + slots * self.block
    }

    /// Returns the number of cache lines per regression.
    #[inline(always)]
    pub fn cache_line_count(self) -> usize {
        self.get_block_range(self.block_count() - 1)
            .end
            .div_ceil(LANE_COUNT)
    }

    #[inline(always)]
    pub fn staged_cache_line_count(self) -> usize {
        (STAGED_SLOTS * self.block_count() * self.block).div_ceil(LANE_COUNT)
    }

    /// Returns the range of cache lines that holds the regression of `node`.
    #[inline(always)]
    pub fn get_node_range(self, node: impl Into<usize>) -> Range<usize> {
        let start = node.into() * self.cache_line_count();
        start..start + self.cache_line_count()
    }

    /// Returns the index of the element of `slot` that belongs to regressor `row`.
    pub fn get_slot_index(self, row: usize, slot: usize) -> usize {
        (self.get_first_slot(row / self.block) + slot) * self.block + row % self.block
    }

    /// Returns the index of the entry (`row`, `column`) of L.
    pub fn get_factor_index(self, row: usize, column: usize) -> usize {
        self.get_slot_index(row, FIRST_COLUMN + column)
    }
}
