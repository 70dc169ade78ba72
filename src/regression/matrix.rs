//! Small dense symmetric matrices.

use std::ops::{Index, IndexMut, Range};

use serde::{Deserialize, Serialize};

use crate::numeric::lanes::{dot, vectorized};

/// A symmetric matrix, stored in full.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Matrix {
    size: usize,
    entries: Vec<f64>,
}

impl Matrix {
    pub fn from_fn(size: usize, get_entry: impl Fn(usize, usize) -> f64) -> Self {
        let mut entries = Vec::with_capacity(size * size);
        for row in 0..size {
            entries.extend((0..size).map(|column| get_entry(row, column)));
        }
        Self { size, entries }
    }

    /// Returns the inner products of `columns` over `rows`.
    pub fn from_columns(columns: &[Vec<f64>], rows: Range<usize>) -> Self {
        /// A block of this many rows of all columns fits in the cache.
        const BLOCK_ROW_COUNT: usize = 256;
        let mut gram = Self::from_fn(columns.len(), |_, _| 0.0);
        vectorized!(_simd => for start in rows.clone().step_by(BLOCK_ROW_COUNT) {
            let end = rows.end.min(start + BLOCK_ROW_COUNT);
            for (row, left) in columns.iter().enumerate() {
                for (column, right) in columns[..=row].iter().enumerate() {
                    gram[(row, column)] += dot(&left[start..end], &right[start..end]);
                }
            }
        });
        Self::from_fn(gram.size, |row, column| {
            gram[(row.max(column), row.min(column))]
        })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.entries[row * self.size..][..self.size]
    }

    /// Returns the submatrix of the rows and columns at `indices`.
    pub fn select(&self, indices: &[usize]) -> Self {
        Self::from_fn(indices.len(), |row, column| {
            self[(indices[row], indices[column])]
        })
    }

    /// Adds `factor` times `other`.
    pub fn add_scaled(&mut self, factor: f64, other: &Self) {
        add_scaled(&mut self.entries, factor, &other.entries);
    }

    /// Multiplies the leading `vector.len()` columns by `vector`.
    pub fn multiply(&self, vector: &[f64]) -> Vec<f64> {
        (0..self.size)
            .map(|row| dot(vector, self.row(row)))
            .collect()
    }

    /// Inverts the identity plus a positive semidefinite matrix, by Gauss-Jordan elimination.
    pub fn invert(mut self) -> Self {
        let mut pivot_row = vec![0.0; self.size];
        vectorized!(_simd => for pivot in 0..self.size {
            // Each pivot is at least 1, except for rounding errors.
            let reciprocal = 1.0 / self[(pivot, pivot)].max(1.0);
            self[(pivot, pivot)] = 1.0;
            for (scaled, entry) in pivot_row.iter_mut().zip(self.row(pivot)) {
                *scaled = entry * reciprocal;
            }
            for (index, row) in self.entries.chunks_exact_mut(self.size).enumerate() {
                if index == pivot {
                    row.copy_from_slice(&pivot_row);
                } else {
                    let factor = std::mem::take(&mut row[pivot]);
                    add_scaled(row, -factor, &pivot_row);
                }
            }
        });
        self
    }
}

impl Index<(usize, usize)> for Matrix {
    type Output = f64;

    #[inline(always)]
    fn index(&self, (row, column): (usize, usize)) -> &f64 {
        &self.entries[row * self.size + column]
    }
}

impl IndexMut<(usize, usize)> for Matrix {
    #[inline(always)]
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut f64 {
        &mut self.entries[row * self.size + column]
    }
}

/// Adds `factor` times `source` to `target`.
#[inline(always)]
pub fn add_scaled(target: &mut [f64], factor: f64, source: &[f64]) {
    for (target, source) in target.iter_mut().zip(source) {
        *target += factor * source;
    }
}
