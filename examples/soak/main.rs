//! Soaks both crates: many connections, random sizes and pauses, signals, kills and reconnects.
//!
//! This process is the server, and it starts the clients. Both ends work out every message from
//! a seed, so a byte that is lost, repeated, reordered or changed ends the run. So does a
//! connection that stands still, or an error that no kill explains.
//!
//! ```text
//! cargo run --release --example soak -- --messages 10000000 --seed 7
//! ```
//!
//! The seed fixes what each connection says. The timing is the machine's.

mod clients;
#[path = "../common/mod.rs"]
mod common;
mod endpoints;
mod messages;
#[allow(unsafe_code)]
mod monitor;
mod script;
mod server;

use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{sync::Arc, thread};

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use fastrand::Rng;

use clients::Client;
use server::Tally;

/// Checks every byte of many connections under signals, kills and reconnects.
#[derive(Clone, Parser)]
struct Args {
    /// Stop once this many messages have been checked
    #[arg(long, default_value_t = 1_000_000)]
    messages: u64,
    /// Chooses what each connection says and does
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How connections wait
    #[arg(long, default_value = "both")]
    spin: Spinning,
    /// This host's address on the device to use [default: the first device's, or loopback]
    #[arg(long)]
    address: Option<IpAddr>,
    /// How many connections are open at once
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u64).range(2..=1024))]
    connections: u64,
    /// Seconds for which a connection may stand still
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u64).range(1..))]
    patience: u64,
    /// Makes this a client process, with this number
    #[arg(long, hide = true, requires = "server")]
    client: Option<u32>,
    #[arg(long, hide = true, num_args = script::LISTENERS)]
    server: Vec<SocketAddr>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Spinning {
    Never,
    Adaptive,
    /// Half of the connections each way
    Both,
}

const PROCESSES: usize = 2;

fn main() -> ExitCode {
    common::run(|args: Args| {
        monitor::start(Duration::from_secs(args.patience), args.client.is_some())?;
        match args.client {
            Some(number) => clients::run(&args, number),
            None => soak(&args),
        }
    })
}

fn soak(args: &Args) -> Result<()> {
    let ip = match args.address {
        Some(ip) => ip,
        None => common::local_address()?.ip(),
    };
    let tally = Arc::new(Tally::default());
    let servers = server::start(ip, &tally)?;
    let mut numbers = 0..;
    let mut start_client = || Client::start(numbers.next().unwrap_or_default(), &servers);
    let mut clients = (0..PROCESSES)
        .map(|_| start_client())
        .collect::<Result<Vec<_>>>()?;

    let (mut dice, start) = (Rng::with_seed(args.seed), Instant::now());
    // By count and not by time, so that a short run has kills and a slow device gets work done.
    let between_kills = (args.messages / 4).clamp(1, 400_000);
    let (mut next_kill, mut tenths) = (dice.u64(..between_kills), 0);
    loop {
        thread::sleep(Duration::from_millis(10));
        let checked = tally.messages();
        let victim = &mut clients[dice.usize(..PROCESSES)];
        if checked > next_kill {
            next_kill = checked + dice.u64(..between_kills);
            tally.excuse(victim.number);
            victim.kill()?;
            *victim = start_client()?;
        } else if checked >= args.messages {
            break;
        } else if dice.u8(..50) == 0 {
            victim.stop_for(Duration::from_millis(dice.u64(..150)))?;
        }
        if checked / args.messages.div_ceil(10).max(1) > tenths {
            tenths = checked / args.messages.div_ceil(10).max(1);
            println!("{checked} messages after {:.0?}", start.elapsed());
        }
        clients.iter_mut().try_for_each(Client::check)?;
    }
    clients.into_iter().try_for_each(Client::finish)?;
    monitor::await_idle();
    println!("{tally}, in {:.1?}", start.elapsed());
    Ok(())
}
