//! Runs this library beside its peers, interleaved, and prints medians and ratios.
//!
//! `scripts/bench` builds everything and calls this. `docs/performance.md` explains the figures.

mod case;
mod cases;
mod contenders;
mod launch;
mod plot;
mod probe;
mod report;

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use rdma_cm::{Config, Connector};

#[derive(Parser)]
struct Args {
    /// The IP address of an RDMA device. Without it, the soft provider runs on loopback
    #[arg(long)]
    address: Option<IpAddr>,
    /// Run only the cases whose title contains one of these
    filters: Vec<String>,
    /// How often to run each contender; three times as often where rounds differ widely
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Append each ratio to this file as a line of JSON
    #[arg(long)]
    record: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Draw what `--record` wrote, as SVG
    Plot { record: PathBuf, picture: PathBuf },
    /// Be one end of a measurement
    #[command(hide = true)]
    Probe(probe::Args),
}

fn main() -> Result<()> {
    env_logger::init();
    let args = Args::parse();
    match &args.command {
        Some(Command::Probe(probe)) => return probe::run(probe),
        Some(Command::Plot { record, picture }) => return plot::draw(record, picture),
        None => {}
    }
    let ip = args.address.unwrap_or(Ipv4Addr::LOCALHOST.into());
    let provider = if args.address.is_some() {
        rdma_cm::Provider::Verbs
    } else {
        rdma_cm::Provider::Soft
    };
    let connector = Connector::resolve((ip, 1), &Config::default().provider(provider));
    let bench = launch::Bench::new(
        ip,
        connector.context("no device to measure")?.device().clone(),
    )?;

    let chosen = |title: &str| {
        args.filters.is_empty() || args.filters.iter().any(|part| title.contains(part))
    };
    for case in cases::all(&bench)
        .into_iter()
        .filter(|case| chosen(&case.title))
    {
        let results = case.run(&bench, args.rounds);
        report::print(&bench, &case, &results);
        if let Some(path) = &args.record {
            report::record(path, &bench, &case, &results)?;
        }
    }
    Ok(())
}
