//! Times 10,000 samples through each model, from Rust: `cargo bench`.

use std::hint::black_box;
use std::time::Duration;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use ctrs::{Affine, ContextTree, Forecaster, Rls, TreeSettings};

const SAMPLE_COUNT: usize = 10_000;

/// Generates a noisy chaotic signal within ±1.
fn generate_signal(len: usize) -> Vec<f64> {
    let next = |last: &mut f64, step: usize| {
        *last = 0.9 - 1.85 * *last * *last;
        Some(*last + 0.05 * (step as f64 * step as f64).sin())
    };
    (0..len).scan(0.3, next).collect()
}

fn create_tree(depth: usize, order: usize) -> ContextTree {
    let settings = TreeSettings {
        depth,
        ..TreeSettings::new(-1.0, 1.0)
    };
    ContextTree::new(settings, Affine::new(order, 0.01).unwrap()).unwrap()
}

/// Times `run` and single steps on a copy of a model fitted to `$warmup_steps` values.
macro_rules! bench_model {
    ($criterion:expr, $name:expr, $label:expr, $model:expr, $warmup_steps:expr) => {{
        let (values, mut group) = (
            generate_signal($warmup_steps + SAMPLE_COUNT),
            $criterion.benchmark_group($name),
        );
        let (mut model, (warmup_values, values)) = ($model, values.split_at($warmup_steps));
        model.run(warmup_values, &[]).unwrap();
        group.throughput(Throughput::Elements(SAMPLE_COUNT as u64));
        group.bench_function(format!("run/{}", $label), |bencher| {
            bencher.iter_batched_ref(
                || model.clone(),
                |model| model.run(values, &[]),
                BatchSize::LargeInput,
            );
        });
        group.bench_function(format!("predict and update/{}", $label), |bencher| {
            let run_steps = |model: &mut ctrs::Stream<_>| {
                for &y in values {
                    black_box(model.predict(&[]).unwrap());
                    model.update(y, &[]).unwrap();
                }
            };
            bencher.iter_batched_ref(|| model.clone(), run_steps, BatchSize::LargeInput);
        });
        group.finish();
    }};
}

fn bench_models(criterion: &mut Criterion) {
    for (depth, order) in [(0, 1), (6, 1), (12, 1), (24, 1), (6, 3), (6, 7), (6, 31)] {
        bench_model!(
            criterion,
            "ContextTree",
            format!("depth {depth}, order {order}"),
            create_tree(depth, order),
            SAMPLE_COUNT
        );
    }
    bench_model!(
        criterion,
        "ContextTree",
        "depth 6, order 1, after a million",
        create_tree(6, 1),
        1_000_000
    );
    for order in [2, 8, 32] {
        bench_model!(
            criterion,
            "RLS",
            format!("{order} lags"),
            Rls::new(order, 1.0).unwrap(),
            SAMPLE_COUNT
        );
    }
    for warmup_steps in [0, 100_000] {
        bench_model!(
            criterion,
            "Forecaster",
            format!("after {warmup_steps}"),
            Forecaster::default(),
            warmup_steps
        );
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_millis(1300));
    targets = bench_models
}
criterion_main!(benches);
