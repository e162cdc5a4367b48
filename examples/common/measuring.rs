//! What the examples that measure have in common.

use std::fmt;

use clap::value_parser;
use hdrhistogram::Histogram;

/// The arguments of a run of up to `MAX_SIZE` bytes a message, and by default `COUNT` messages.
#[derive(clap::Args)]
pub struct Load<const MAX_SIZE: u32, const COUNT: u64> {
    /// Bytes in each message
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u32).range(..=i64::from(MAX_SIZE)))]
    pub size: u32,
    /// Messages to time, after a tenth as many to warm up
    #[arg(long, value_name = "N", default_value_t = COUNT, value_parser = value_parser!(u64).range(1..=1 << 32))]
    pub count: u64,
    /// Print one line of JSON
    #[arg(long)]
    pub json: bool,
}

/// Round trips, in microseconds.
pub struct Latency {
    pub mean: f64,
    pub median: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

impl Latency {
    pub fn of(nanos: &Histogram<u64>) -> Self {
        let quantile = |quantile| nanos.value_at_quantile(quantile) as f64 / 1000.0;
        Self {
            mean: nanos.mean().round() / 1000.0,
            median: quantile(0.5),
            p90: quantile(0.9),
            p99: quantile(0.99),
            max: quantile(1.0),
        }
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            mean,
            median,
            p90,
            p99,
            max,
        } = self;
        write!(
            f,
            "mean {mean:.1} us, median {median:.1}, p90 {p90:.1}, p99 {p99:.1}, max {max:.1}"
        )
    }
}
