//! A brute-force reference for the paper's predictor: enumerates all partitions and solves each fit directly.

/// Solves `matrix · x = rhs` by Gauss-Jordan elimination. The matrix is positive definite.
pub fn solve_linear_system(mut matrix: Vec<Vec<f64>>, mut rhs: Vec<f64>) -> Vec<f64> {
    for pivot in 0..rhs.len() {
        let (row, value) = (matrix[pivot].clone(), rhs[pivot]);
        for row_index in (0..rhs.len()).filter(|&row_index| row_index != pivot) {
            let factor = matrix[row_index][pivot] / row[pivot];
            matrix[row_index]
                .iter_mut()
                .zip(&row)
                .for_each(|(entry, pivot_entry)| *entry -= factor * pivot_entry);
            rhs[row_index] -= factor * value;
        }
    }
    (0..rhs.len())
        .map(|row| rhs[row] / matrix[row][row])
        .collect()
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The normal equations of a ridge regression.
#[derive(Clone)]
pub struct NormalEquations {
    gram: Vec<Vec<f64>>,
    moments: Vec<f64>,
    sum_of_squares: f64,
}

impl NormalEquations {
    fn new(width: usize, ridge: f64) -> Self {
        let row = |row| {
            (0..width)
                .map(|column| if row == column { ridge } else { 0.0 })
                .collect()
        };
        Self {
            gram: (0..width).map(row).collect(),
            moments: vec![0.0; width],
            sum_of_squares: 0.0,
        }
    }

    fn add_sample(&mut self, x: &[f64], y: f64) {
        for (row, left) in x.iter().enumerate() {
            self.gram[row]
                .iter_mut()
                .zip(x)
                .for_each(|(sum, right)| *sum += left * right);
            self.moments[row] += left * y;
        }
        self.sum_of_squares += y * y;
    }

    pub fn solve_coefficients(&self) -> Vec<f64> {
        solve_linear_system(self.gram.clone(), self.moments.clone())
    }

    /// Returns the squared error plus ridge penalty of the best linear model in hindsight.
    pub fn compute_min_cost(&self) -> f64 {
        self.sum_of_squares - dot(&self.solve_coefficients(), &self.moments)
    }

    /// Predicts by the paper's equation 3: `x` is added to the Gram matrix before solving.
    fn predict(&self, x: &[f64]) -> f64 {
        let mut augmented = self.clone();
        augmented.add_sample(x, 0.0);
        dot(&augmented.solve_coefficients(), x).clamp(-1.0, 1.0)
    }
}

/// A partition's cells and log prior. Nodes use heap numbering: n has children 2n and 2n + 1.
#[derive(Clone)]
pub struct Partition {
    pub cells: Vec<usize>,
    log_prior: f64,
}

fn enumerate_partitions(node: usize, depth: usize) -> Vec<Partition> {
    if depth == 0 {
        return vec![Partition {
            cells: vec![node],
            log_prior: 0.0,
        }];
    }
    let log_half = 0.5f64.ln();
    let mut result = vec![Partition {
        cells: vec![node],
        log_prior: log_half,
    }];
    let upper_partitions = enumerate_partitions(2 * node + 1, depth - 1);
    for lower in enumerate_partitions(2 * node, depth - 1) {
        result.extend(upper_partitions.iter().map(|upper| Partition {
            cells: [&lower.cells[..], &upper.cells].concat(),
            log_prior: log_half + lower.log_prior + upper.log_prior,
        }));
    }
    result
}

/// A tree on the bounds (-1, 1).
pub struct Oracle {
    pub partitions: Vec<Partition>,
    pub equations: Vec<NormalEquations>,
    /// Each node's cumulative squared error.
    pub losses: Vec<f64>,
    lags: Vec<f64>,
    depth: usize,
    order: usize,
    context: usize,
    rate: f64,
}

impl Oracle {
    pub fn new(depth: usize, order: usize, context: usize, ridge: f64, rate: f64) -> Self {
        Self {
            partitions: enumerate_partitions(1, depth),
            equations: vec![NormalEquations::new(order + 1, ridge); 2 << depth],
            losses: vec![0.0; 2 << depth],
            lags: vec![0.0; order.max(context)],
            depth,
            order,
            context,
            rate,
        }
    }

    fn compute_path(&self) -> Vec<usize> {
        let (mut edges, mut path) = (vec![(-1.0, 1.0); self.context], vec![1]);
        for level in 0..self.depth {
            let (low, high) = &mut edges[level % self.context];
            let middle = (*low + *high) / 2.0;
            let is_upper = self.lags[level % self.context] >= middle;
            *(if is_upper { low } else { high }) = middle;
            path.push(2 * path[level] + usize::from(is_upper));
        }
        path
    }

    fn build_regressors(&self) -> Vec<f64> {
        [&[1.0], &self.lags[..self.order]].concat()
    }

    pub fn compute_log_weight(&self, partition: &Partition) -> f64 {
        partition.log_prior
            - self.rate
                * partition
                    .cells
                    .iter()
                    .map(|&cell| self.losses[cell])
                    .sum::<f64>()
    }

    /// The prediction of the node at each level.
    pub fn predict_levels(&self) -> Vec<f64> {
        self.compute_path()
            .iter()
            .map(|&node| self.equations[node].predict(&self.build_regressors()))
            .collect()
    }

    /// Returns, for each level, the total weight of the partitions that predict with its node.
    pub fn compute_level_weights(&self) -> Vec<f64> {
        let log_weights: Vec<f64> = self
            .partitions
            .iter()
            .map(|partition| self.compute_log_weight(partition))
            .collect();
        let max_log_weight = log_weights.iter().copied().fold(f64::MIN, f64::max);
        let (path, mut weights) = (self.compute_path(), vec![0.0; self.depth + 1]);
        for (partition, value) in self.partitions.iter().zip(log_weights) {
            let level = path
                .iter()
                .position(|node| partition.cells.contains(node))
                .unwrap();
            weights[level] += (value - max_log_weight).exp();
        }
        let total: f64 = weights.iter().sum();
        weights.iter().map(|weight| weight / total).collect()
    }

    pub fn update(&mut self, y: f64) {
        let x = self.build_regressors();
        for (node, prediction) in self.compute_path().into_iter().zip(self.predict_levels()) {
            self.losses[node] += (prediction - y).powi(2);
            self.equations[node].add_sample(&x, y);
        }
        self.lags.rotate_right(1);
        self.lags[0] = y;
    }
}
