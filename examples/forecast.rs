//! Forecasts the next day of an hourly load: `cargo run --release --example forecast`.

use std::f64::consts::TAU;

fn main() -> ctrs::Result<()> {
    let load: Vec<f64> = (0..24 * 60)
        .map(f64::from)
        .map(|hour| 500.0 + 120.0 * (TAU * hour / 24.0).sin() + 15.0 * hour.powf(1.9).sin())
        .collect();
    let mut model = ctrs::Forecaster::default();
    model.run(&load, &[])?;
    println!("detected periods: {:?}", model.periods());
    let day = model.forecast(24, &[], 0.9)?;
    for hour in 0..24 {
        println!(
            "{hour:2}:00  {:.0}  ({:.0} to {:.0})",
            day.mean[hour], day.lower[hour], day.upper[hour]
        );
    }
    Ok(())
}
