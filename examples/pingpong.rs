//! Measures round trips between a client and an echoing server.
//!
//! With neither `--listen` nor `--connect` it runs both ends.

mod common;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use rdma_cm::{Config, Connector, Endpoint, Error, Listener, Spin};

#[derive(clap::Parser)]
#[command(
    name = "pingpong",
    about = "Measures round trips; with no address it runs both ends"
)]
struct Args {
    #[command(flatten)]
    ends: common::Ends,
    #[command(flatten)]
    load: common::Load<MAX_SIZE, 10_000>,
    /// How long to poll before sleeping: adaptive, never, or a number of microseconds
    #[arg(long, value_name = "MODE", default_value = "adaptive", value_parser = parse_spin)]
    spin: Spin,
}

const MAX_SIZE: u32 = 1 << 30;
/// The client's private data is this, then the size.
const MAGIC: &[u8] = b"ping";
/// Up to this size, copying a message costs less than collecting its completion.
const COPY_LIMIT: usize = 2048;

fn main() -> ExitCode {
    common::run(|args: Args| {
        let config = Config::default().spin(args.spin);
        let bind = |address: &str| {
            let listener = Listener::bind(address, &config)?;
            Ok((listener.local_addr(), move || serve(&listener)))
        };
        args.ends
            .run(bind, |address| measure(address, &config, &args))
    })
}

fn parse_spin(mode: &str) -> Result<Spin> {
    Ok(match mode {
        "adaptive" => Spin::Adaptive,
        "never" => Spin::Never,
        micros => Spin::For(Duration::from_micros(
            micros.parse().context("use adaptive, never or a number")?,
        )),
    })
}

fn serve(listener: &Listener) -> Result<()> {
    let (mut request, size) = loop {
        let request = listener.get_request()?;
        let size = request
            .private_data()
            .strip_prefix(MAGIC)
            .and_then(<[u8]>::first_chunk);
        match size.map(|&size| u32::from_be_bytes(size)) {
            Some(size @ ..=MAX_SIZE) => break (request, size as usize),
            _ => request.reject(b"this is a pingpong server")?,
        }
    };
    // With two receives, one is posted while the other is being answered.
    for _ in 0..2 {
        request.post_recv(request.alloc(size)?)?;
    }
    let mut endpoint = request.accept()?;
    loop {
        match echo(&mut endpoint) {
            Ok(()) => {}
            Err(Error::Disconnected) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

fn echo(endpoint: &mut Endpoint) -> rdma_cm::Result<()> {
    let mut message = endpoint.get_recv_completion()?.into_buffer();
    if message.len() <= COPY_LIMIT {
        endpoint.send(&message)?;
    } else {
        endpoint.post_send(message)?;
        message = endpoint
            .get_send_completion()?
            .into_buffer()
            .expect("a buffer was posted");
    }
    endpoint.post_recv(message)?;
    Ok(())
}

fn measure(address: &str, config: &Config, args: &Args) -> Result<()> {
    let size = args.load.size as usize;
    let mut connector = Connector::resolve(address, config)?;
    connector.post_recv(connector.alloc(size)?)?;
    let mut ping = connector.alloc(size)?;
    ping.set_len(size)?;
    ping.iter_mut()
        .zip((0..251).cycle())
        .for_each(|(byte, pattern)| *byte = pattern);
    let mut endpoint = connector.connect_with(&[MAGIC, &args.load.size.to_be_bytes()].concat())?;

    let mut nanos = Histogram::<u64>::new(3)?;
    let warm_up = args.load.count / 10;
    for round in 0..args.load.count.saturating_add(warm_up) {
        ping.iter_mut()
            .zip(round.to_le_bytes())
            .for_each(|(byte, stamp)| *byte = stamp);
        let start = Instant::now();
        if size <= COPY_LIMIT {
            endpoint.send(&ping)?;
        } else {
            endpoint.post_send(ping)?;
            ping = endpoint
                .get_send_completion()?
                .into_buffer()
                .expect("a buffer was posted");
        }
        let reply = endpoint.get_recv_completion()?;
        if round >= warm_up {
            nanos.record(start.elapsed().as_nanos() as u64)?;
        }
        ensure!(
            reply.data() == &ping[..],
            "reply {round} differs from what was sent"
        );
        endpoint.post_recv(reply.into_buffer())?;
    }
    endpoint.disconnect()?;
    report(&endpoint, &nanos, args);
    Ok(())
}

fn report(endpoint: &Endpoint, nanos: &Histogram<u64>, args: &Args) {
    let (device, waits) = (endpoint.device(), endpoint.stats().recv);
    let latency = common::Latency::of(nanos);
    if args.load.json {
        let line = serde_json::json!({
            "device": device.name(), "size": args.load.size, "count": args.load.count,
            "mean_us": latency.mean, "median_us": latency.median, "p90_us": latency.p90,
            "p99_us": latency.p99, "max_us": latency.max,
            "polls": waits.polls, "arms": waits.arms, "events": waits.events,
            "empty_wakeups": waits.empty_wakeups, "sleeps": waits.sleeps,
        });
        return println!("{line}");
    }
    println!("device      {device}");
    println!(
        "round trips {} of {} bytes, every reply checked",
        args.load.count, args.load.size
    );
    println!("latency     {latency}");
    println!(
        "waiting     {} polls, {} arms, {} events, {} empty wake-ups, {} sleeps",
        waits.polls, waits.arms, waits.events, waits.empty_wakeups, waits.sleeps
    );
}
