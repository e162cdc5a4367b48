//! Measures rdma-msg: a one-way stream of messages, a stream of bytes, or round trips.
//!
//! With neither `--listen` nor `--connect` it runs both ends.

mod common;

use std::io::{Read, Write};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;
use rdma_msg::{ByteStream, Bytes, Connection, Listener};
use serde_json::{Value, json};

#[derive(clap::Parser)]
#[command(
    name = "stream",
    about = "Measures rdma-msg; with no address it runs both ends"
)]
struct Args {
    #[command(flatten)]
    ends: common::Ends,
    #[command(flatten)]
    load: common::Load<MAX_SIZE, 100_000>,
    /// Use `feed`, which packs messages, instead of `send`
    #[arg(long, group = "mode")]
    batch: bool,
    /// Write and read through the byte stream
    #[arg(long, group = "mode")]
    bytes: bool,
    /// Wait for each message to come back
    #[arg(long, group = "mode")]
    pingpong: bool,
    /// Use `send`, with sizes from 0 to --size, as many in each doubling
    #[arg(long, group = "mode")]
    mixed: bool,
}

const MAX_SIZE: u32 = 1 << 30;

fn main() -> ExitCode {
    common::run(|args: Args| {
        let bind = |address: &str| {
            let listener = Listener::bind(address)?;
            Ok((listener.local_addr(), move || serve(&listener)))
        };
        args.ends.run(bind, |address| measure(address, &args))
    })
}

/// Each run starts with the message "MODE SIZE COUNT", and ends with the server's empty reply.
fn serve(listener: &Listener) -> Result<()> {
    let mut stream = ByteStream::new(listener.accept()?);
    while let Some(request) = stream.get_mut().recv()? {
        let request = String::from_utf8_lossy(&request);
        let (mode, size, count) = parse_request(&request).context("the client is not `stream`")?;
        let mut buffer = vec![0; if mode == "bytes" { size } else { 0 }];
        for round in 0..count {
            if mode == "bytes" {
                stream.read_exact(&mut buffer)?;
                continue;
            }
            let message = next(stream.get_mut())?;
            let size = if mode == "mixed" {
                mixed(size, round)
            } else {
                size
            };
            ensure!(message.len() == size, "a message has the wrong length");
            if mode == "pingpong" {
                stream.get_mut().send(message)?;
            }
        }
        stream.get_mut().send("")?;
    }
    Ok(stream.into_inner().close()?)
}

fn parse_request(request: &str) -> Option<(&str, usize, u64)> {
    let mut words = request.split(' ');
    let (mode, size) = (words.next()?, words.next()?.parse().ok()?);
    (size <= MAX_SIZE as usize).then_some((mode, size, words.next()?.parse().ok()?))
}

/// The size of one message in a mixed run: scattered, and the same at both ends.
fn mixed(largest: usize, round: u64) -> usize {
    let random = (round + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let random = (random ^ (random >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let fraction = (random >> 11) as f64 / (1u64 << 53) as f64;
    (largest as f64 + 1.0).powf(fraction) as usize - 1
}

fn next(connection: &mut Connection) -> Result<Bytes> {
    connection.recv()?.context("the peer finished early")
}

fn measure(address: &str, args: &Args) -> Result<()> {
    let mode = match args {
        Args { batch: true, .. } => "feed",
        Args { bytes: true, .. } => "bytes",
        Args { pingpong: true, .. } => "pingpong",
        Args { mixed: true, .. } => "mixed",
        _ => "send",
    };
    let message: Bytes = (0..251).cycle().take(args.load.size as usize).collect();
    let mut stream = ByteStream::new(rdma_msg::connect(address)?);
    run(&mut stream, mode, &message, args.load.count / 10)?;
    let before = stream.get_ref().stats();
    let start = Instant::now();
    let nanos = run(&mut stream, mode, &message, args.load.count)?;
    let seconds = start.elapsed().as_secs_f64();
    let rate = args.load.count as f64 / seconds;
    let bytes: u64 = match args.mixed {
        true => (0..args.load.count)
            .map(|round| mixed(message.len(), round) as u64)
            .sum(),
        false => args.load.count * u64::from(args.load.size),
    };

    let connection = stream.into_inner();
    let after = connection.stats();
    let mut figures = vec![
        ("device", json!(connection.device().name())),
        ("mode", json!(mode)),
        ("size", json!(args.load.size)),
        ("count", json!(args.load.count)),
        ("messages_per_s", json!((rate * 100.0).round() / 100.0)),
        ("bytes_per_s", json!((bytes as f64 / seconds) as u64)),
        ("frames", json!(after.frames_sent - before.frames_sent)),
        (
            "credit_stalls",
            json!(after.credit_stalls - before.credit_stalls),
        ),
        ("pinned_bytes", json!(after.pinned_bytes)),
    ];
    if args.pingpong {
        let latency = common::Latency::of(&nanos);
        figures.push(("mean_us", json!(latency.mean)));
        figures.push(("median_us", json!(latency.median)));
        figures.push(("p99_us", json!(latency.p99)));
    }
    connection.close()?;
    match args.load.json {
        true => println!("{}", Value::from_iter(figures)),
        false => (figures.iter()).for_each(|(name, value)| println!("{name:15}{value}")),
    }
    Ok(())
}

/// Returns once the server has confirmed the last message, with the times of any round trips.
fn run(stream: &mut ByteStream, mode: &str, message: &Bytes, count: u64) -> Result<Histogram<u64>> {
    let mut nanos = Histogram::new(3)?;
    (stream.get_mut()).send(format!("{mode} {} {count}", message.len()))?;
    for round in 0..count {
        match mode {
            "send" => stream.get_mut().send(message.clone())?,
            "mixed" => (stream.get_mut()).send(message.slice(..mixed(message.len(), round)))?,
            "feed" => stream.get_mut().feed(message)?,
            "bytes" => stream.write_all(message)?,
            _ => {
                let (ping, start) = (message.clone(), Instant::now());
                stream.get_mut().send(ping)?;
                let reply = next(stream.get_mut())?;
                nanos.record(start.elapsed().as_nanos() as u64)?;
                if reply != message {
                    bail!("reply {round} differs from what was sent");
                }
            }
        }
    }
    ensure!(
        next(stream.get_mut())?.is_empty(),
        "the server is not `stream`"
    );
    Ok(nanos)
}
