//! Dense symmetric matrices, stored in row-major order.

use crate::numeric::lanes::dot;

/// The minimum pivot. It only affects a matrix that is not numerically positive definite.
const MIN_PIVOT: f64 = 1e-9;

/// Inverts the positive definite `matrix` of shape (`size`, `size`). Reads its lower triangle.
pub fn invert_in_place(matrix: &mut [f64], size: usize) {
    for row in 0..size {
        let (factored, remaining) = matrix.split_at_mut(row * size);
        for (column, factor_row) in factored.chunks_exact(size).enumerate() {
            remaining[column] =
                (remaining[column] - dot(&remaining[..column], factor_row)) / factor_row[column];
        }
        let pivot = remaining[row] - dot(&remaining[..row], remaining);
        remaining[row] = pivot.max(MIN_PIVOT).sqrt();
    }
    // Row `i` is column `i` of the inverse Cholesky factor, so that all products are contiguous.
    let mut transposed = vec![0.0; size * size];
    for index in 0..size {
        let solution = &mut transposed[index * size..][..size];
        solution[index] = 1.0 / matrix[index * size + index];
        for row in index + 1..size {
            let factor_row = &matrix[row * size..][index..=row];
            solution[row] = -dot(&solution[index..row], factor_row) / factor_row[row - index];
        }
    }
    for row in 0..size {
        for column in 0..=row {
            let tail = |index: usize| &transposed[index * size..][row..size];
            let entry = dot(tail(row), tail(column));
            matrix[row * size + column] = entry;
            matrix[column * size + row] = entry;
        }
    }
}

/// Sets `product` to the symmetric `matrix` times `vector`.
pub fn multiply_vector(matrix: &[f64], vector: &[f64], product: &mut Vec<f64>) {
    product.clear();
    let rows = matrix.chunks_exact(vector.len().max(1));
    product.extend(rows.map(|row| dot(vector, row)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inverse_times_matrix_is_identity() {
        for size in [0, 1, 2, 9, 40] {
            let entry = |index: usize| 0.9f64.powi((index / size).abs_diff(index % size) as i32);
            let matrix: Vec<f64> = (0..size * size).map(entry).collect();
            let (mut inverse, mut product) = (matrix.clone(), Vec::new());
            invert_in_place(&mut inverse, size);
            for row in 0..size {
                multiply_vector(&inverse, &matrix[row * size..][..size], &mut product);
                for (column, &value) in product.iter().enumerate() {
                    assert!((value - f64::from(row == column)).abs() < 1e-12);
                }
            }
        }
    }
}
