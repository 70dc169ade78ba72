//! Compares `ContextTree` with a brute-force enumeration of partitions, and checks the regret bound.

mod oracle;

use std::f64::consts::{LN_2, SQRT_2};

use ctrs::{Affine, Combine, ContextTree, LearningRate, TreeSettings};
use oracle::{Oracle, dot};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

const RIDGE: f64 = 0.01;

fn create_settings(depth: usize, context: usize, rate: f64) -> TreeSettings {
    let learning_rate = LearningRate::Fixed(rate);
    TreeSettings {
        depth,
        context,
        learning_rate,
        combine: Combine::Mean,
        ..TreeSettings::new(-1.0, 1.0)
    }
}

fn create_tree(settings: TreeSettings, order: usize) -> ContextTree {
    ContextTree::new(settings, Affine::new(order, RIDGE).unwrap()).unwrap()
}

fn create_tree_and_oracle(
    depth: usize,
    order: usize,
    context: usize,
    rate: f64,
) -> (ContextTree, Oracle) {
    (
        create_tree(create_settings(depth, context, rate), order),
        Oracle::new(depth, order, context, RIDGE, rate),
    )
}

/// Generates values from `recurrence`, with uniform noise of half-width `noise`.
fn generate_signal(len: usize, noise: f64, recurrence: impl Fn(usize, f64) -> f64) -> Vec<f64> {
    let (mut generator, mut last) = (SplitMix64::seed_from_u64(7), 0.3);
    let next = |step| {
        let uniform = f64::from(generator.next_u32()) / f64::from(u32::MAX);
        last = (recurrence(step, last) + noise * (2.0 * uniform - 1.0)).clamp(-1.0, 1.0);
        last
    };
    (0..len).map(next).collect()
}

fn generate_chaotic_signal(len: usize) -> Vec<f64> {
    generate_signal(len, 0.05, |_, last| 0.9 - 1.8 * last * last)
}

fn assert_matches_oracle(tree: &mut ContextTree, oracle: &Oracle) {
    let weights = oracle.compute_level_weights();
    assert!((tree.predict(&[]).unwrap() - dot(&weights, &oracle.predict_levels())).abs() < 1e-9);
    for (actual, expected) in tree.path_weights().iter().zip(&weights) {
        assert!((actual - expected).abs() < 1e-9, "{actual} != {expected}");
    }
}

fn update_tree_and_oracle(tree: &mut ContextTree, oracle: &mut Oracle, y: f64) {
    tree.update(y, &[]).unwrap();
    oracle.update(y);
}

#[test]
fn mixture_matches_partition_enumeration() {
    // The last rate makes the weights underflow unless they are computed in log space.
    for (order, context, rate) in [
        (1, 1, 1.0),
        (0, 1, 4.0),
        (2, 2, 4.0),
        (3, 1, 0.3),
        (9, 3, 1.0),
        (1, 1, 500.0),
    ] {
        for depth in 0..=4 {
            let (mut tree, mut oracle) = create_tree_and_oracle(depth, order, context, rate);
            for y in generate_chaotic_signal(200)
                .into_iter()
                .chain([0.0, 0.5, -0.5, 1.0, -1.0, 0.25, -1e-300, 0.0])
            {
                assert_matches_oracle(&mut tree, &oracle);
                update_tree_and_oracle(&mut tree, &mut oracle, y);
            }
        }
    }
}

#[test]
fn node_weight_recovers_from_large_loss_deficit() {
    // Long streaks of one sign give the root a much higher loss than its children. Alternating signs
    // then make the children's fits wrong.
    let sign = |step: usize| if step < 3000 { step / 50 } else { step };
    let values = generate_signal(
        6500,
        0.05,
        |step, _| if sign(step) % 2 == 0 { 0.9 } else { -0.9 },
    );
    let (mut tree, mut oracle) = create_tree_and_oracle(2, 0, 1, 1.0);
    let (mut max_deficit, mut recovered_weight) = (0.0, 0.0);
    for y in values {
        assert_matches_oracle(&mut tree, &oracle);
        let root = oracle.compute_log_weight(&oracle.partitions[0]);
        let best = oracle.partitions[1..]
            .iter()
            .map(|partition| oracle.compute_log_weight(partition))
            .fold(f64::MIN, f64::max);
        max_deficit = f64::max(max_deficit, best - root);
        if max_deficit > 1500.0 {
            recovered_weight = f64::max(recovered_weight, tree.path_weights()[0]);
        }
        update_tree_and_oracle(&mut tree, &mut oracle, y);
    }
    assert!(
        recovered_weight > 0.01,
        "root weight recovered to only {recovered_weight} after a log-weight deficit of {max_deficit}"
    );
}

#[test]
fn sampling_frequencies_match_weights() {
    const SEED_COUNT: u64 = 20_000;
    let (values, mut oracle) = (
        generate_chaotic_signal(30),
        Oracle::new(3, 1, 1, RIDGE, 0.3),
    );
    values.iter().for_each(|&y| oracle.update(y));
    let (predictions, mut counts) = (oracle.predict_levels(), [0.0; 4]);
    for seed in 0..SEED_COUNT {
        let mut tree = create_tree(
            TreeSettings {
                combine: Combine::Sample,
                seed,
                ..create_settings(3, 1, 0.3)
            },
            1,
        );
        tree.run(&values, &[]).unwrap();
        let sampled = tree.predict(&[]).unwrap();
        counts[predictions
            .iter()
            .position(|prediction| (prediction - sampled).abs() < 1e-9)
            .unwrap()] += 1.0;
    }
    for (count, weight) in counts.iter().zip(oracle.compute_level_weights()) {
        let expected = weight * SEED_COUNT as f64;
        assert!(
            expected > 200.0 && (count - expected).abs() < 4.0 * expected.sqrt(),
            "{count} != {expected}"
        );
    }
}

#[test]
fn seeded_sampling_matches_splitmix64() {
    let (values, mut oracle) = (
        generate_chaotic_signal(300),
        Oracle::new(3, 1, 1, RIDGE, 0.1),
    );
    let settings = TreeSettings {
        combine: Combine::Sample,
        seed: 42,
        ..create_settings(3, 1, 0.1)
    };
    let mut generator = SplitMix64::seed_from_u64(42);
    for (sampled, &y) in create_tree(settings, 1)
        .run(&values, &[])
        .unwrap()
        .into_iter()
        .zip(&values)
    {
        let mut remaining = (generator.next_u64() >> 11) as f64 / (1u64 << 53) as f64;
        let level = oracle.compute_level_weights().iter().position(|weight| {
            remaining -= weight;
            remaining < 0.0
        });
        assert!((sampled - oracle.predict_levels()[level.unwrap()]).abs() < 1e-9);
        oracle.update(y);
    }
}

#[test]
fn partition_is_most_probable_and_coefficients_match_batch_fit() {
    let (mut tree, mut oracle) = create_tree_and_oracle(4, 2, 1, 4.0);
    generate_chaotic_signal(2000)
        .into_iter()
        .for_each(|y| update_tree_and_oracle(&mut tree, &mut oracle, y));
    let best = oracle
        .partitions
        .iter()
        .max_by(|a, b| {
            oracle
                .compute_log_weight(a)
                .total_cmp(&oracle.compute_log_weight(b))
        })
        .unwrap();
    let cells = tree.partition();
    assert!(cells.len() > 3 && cells.len() == best.cells.len());
    for (cell, &node) in cells.iter().zip(&best.cells) {
        let level_width = 1usize << node.ilog2();
        assert_eq!(
            cell.lower[0],
            -1.0 + 2.0 * (node - level_width) as f64 / level_width as f64
        );
        let line = [&[cell.line.intercept], &cell.line.coefficients[..]].concat();
        for (actual, expected) in line.iter().zip(oracle.equations[node].solve_coefficients()) {
            assert!((actual - expected).abs() < 1e-9);
        }
    }
}

/// Returns the expected regret against the best partition, with its nodes' online predictions and with
/// the best linear models in hindsight. Steps flagged `adversarial` use the tree's worst-case value.
fn compute_regrets(depth: usize, learning_rate: LearningRate, steps: &[(f64, bool)]) -> (f64, f64) {
    let mut tree = create_tree(
        TreeSettings {
            learning_rate,
            ..create_settings(depth, 1, 0.0)
        },
        1,
    );
    let (mut oracle, mut loss) = (Oracle::new(depth, 1, 1, RIDGE, 0.0), 0.0);
    for &(value, adversarial) in steps {
        let y = if adversarial {
            -tree.predict(&[]).unwrap().signum()
        } else {
            value
        };
        let losses: Vec<f64> = oracle
            .predict_levels()
            .iter()
            .map(|prediction| (prediction - y).powi(2))
            .collect();
        loss += dot(&tree.path_weights(), &losses);
        update_tree_and_oracle(&mut tree, &mut oracle, y);
    }
    let min_over_partitions = |cost: &dyn Fn(usize) -> f64| {
        let totals = oracle
            .partitions
            .iter()
            .map(|partition| partition.cells.iter().map(|&cell| cost(cell)).sum());
        totals.fold(f64::MAX, f64::min)
    };
    // The regret of equation 3 against the best linear model in a cell is at most this.
    let cell_regret = 2.0 * (1.0 + steps.len() as f64 / RIDGE).ln();
    (
        loss - min_over_partitions(&|cell| oracle.losses[cell]),
        loss - min_over_partitions(&|cell| oracle.equations[cell].compute_min_cost() + cell_regret),
    )
}

fn generate_steps() -> impl Strategy<Value = Vec<(f64, bool)>> {
    let tent = |len| generate_signal(len, 0.02, |_, last| 0.95 - 1.9 * last.abs());
    (0.0..=1.0, 1usize..4000).prop_flat_map(move |(adversarial_rate, len)| {
        let adversarial = proptest::collection::vec(
            proptest::bool::weighted(adversarial_rate * adversarial_rate),
            len,
        );
        let values = prop_oneof![Just(tent(len)), proptest::collection::vec(-1.0..=1.0, len)];
        (values, adversarial)
            .prop_map(|(values, adversarial)| values.into_iter().zip(adversarial).collect())
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn corrected_regret_bound_holds(depth in 0usize..=3, steps in generate_steps()) {
        const MAX_LOSS: f64 = 4.0;
        let (len, code_length) = (steps.len() as f64, f64::from(2 << depth));
        let rate = (8.0 * code_length * LN_2 / len).sqrt() / MAX_LOSS;
        let bound = MAX_LOSS * (len * code_length * LN_2 / 2.0).sqrt();
        let (node_regret, linear_regret) = compute_regrets(depth, LearningRate::Fixed(rate), &steps);
        prop_assert!(node_regret <= bound && linear_regret <= bound);
        let (node_regret, _) = compute_regrets(depth, LearningRate::Doubling, &steps);
        prop_assert!(node_regret <= bound * SQRT_2 / (SQRT_2 - 1.0));
    }

    #[test]
    fn run_is_bit_identical_to_single_steps(
        (depth, order, context) in (0usize..=20, 0usize..=5, 1usize..=3),
        learning_rate in prop_oneof![Just(LearningRate::Scaled), Just(LearningRate::Doubling), Just(LearningRate::Fixed(90.0))],
        combine in prop_oneof![Just(Combine::Mean), Just(Combine::Sample)],
        memory in prop_oneof![Just(10_000), Just(1 << 30)],
        gaps in proptest::collection::vec(0usize..2500, 0..8),
    ) {
        let mut values = generate_chaotic_signal(2500);
        gaps.into_iter().for_each(|gap| values[gap] = f64::NAN);
        let mut batch = create_tree(TreeSettings { learning_rate, combine, memory, ..create_settings(depth, context, 0.0) }, order);
        let mut single = batch.clone();
        for (prediction, &y) in batch.run(&values, &[]).unwrap().into_iter().zip(&values) {
            prop_assert_eq!(prediction, single.predict(&[]).unwrap());
            single.update(y, &[]).unwrap();
        }
        prop_assert!(batch.to_bytes() == single.to_bytes());
    }
}
