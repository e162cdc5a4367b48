//! Measures round trips between a client and an echoing server.
//!
//! With neither `--listen` nor `--connect` it runs both ends.

mod common;

use std::fmt::Debug;
use std::net::ToSocketAddrs;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use rdma_cm::{Config, Connector, Endpoint, Error, Listener, Spin};

#[derive(clap::Parser)]
#[command(
    name = "pingpong",
    about = "Measures round trips; with no address it runs both ends"
)]
struct Args {
    /// Serve one client at this address, such as 0.0.0.0:7471
    #[arg(long, value_name = "ADDR", conflicts_with = "connect")]
    listen: Option<String>,
    /// Connect to this address, such as server:7471
    #[arg(long, value_name = "ADDR")]
    connect: Option<String>,
    /// Bytes in each message
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(..=MAX_SIZE as i64))]
    size: u32,
    /// Round trips to time, after a tenth as many to warm up
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// How long to poll before sleeping: adaptive, never, or a number of microseconds
    #[arg(long, value_name = "MODE", default_value = "adaptive", value_parser = parse_spin)]
    spin: Spin,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

const MAX_SIZE: u32 = 1 << 30;
/// The client's private data is this, then the size.
const MAGIC: &[u8] = b"ping";
/// Up to this size, copying a message costs less than collecting its completion.
const COPY_LIMIT: usize = 2048;

fn main() -> ExitCode {
    common::run(|args: Args| {
        let config = Config::default().spin(args.spin);
        if let Some(address) = &args.connect {
            return measure(address, &config, &args);
        }
        if let Some(address) = &args.listen {
            let listener = Listener::bind(address, &config)?;
            eprintln!("listening at {}", listener.local_addr());
            return serve(&listener);
        }
        let listener = Listener::bind(common::local_address()?, &config)?;
        let address = listener.local_addr();
        let server = thread::spawn(move || serve(&listener));
        let measured = measure(address, &config, &args);
        if measured.is_ok() || server.is_finished() {
            server.join().expect("the server panicked")?;
        }
        measured
    })
}

fn parse_spin(mode: &str) -> Result<Spin> {
    Ok(match mode {
        "adaptive" => Spin::Adaptive,
        "never" => Spin::Never,
        micros => Spin::For(Duration::from_micros(micros.parse()?)),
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

fn measure(address: impl ToSocketAddrs + Debug, config: &Config, args: &Args) -> Result<()> {
    let size = args.size as usize;
    let mut connector = Connector::resolve(address, config)?;
    connector.post_recv(connector.alloc(size)?)?;
    let mut ping = connector.alloc(size)?;
    ping.set_len(size)?;
    ping.iter_mut()
        .zip((0..251).cycle())
        .for_each(|(byte, pattern)| *byte = pattern);
    let mut endpoint = connector.connect_with(&[MAGIC, &args.size.to_be_bytes()].concat())?;

    let mut nanos = Histogram::<u64>::new(3)?;
    let warm_up = args.count / 10;
    for round in 0..args.count.saturating_add(warm_up) {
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
    let mean = nanos.mean().round() / 1000.0;
    let [median, p90, p99, max] =
        [0.5, 0.9, 0.99, 1.0].map(|q| nanos.value_at_quantile(q) as f64 / 1000.0);
    if args.json {
        let line = serde_json::json!({
            "device": device.name(), "size": args.size, "count": args.count,
            "mean_us": mean, "median_us": median, "p90_us": p90, "p99_us": p99, "max_us": max,
            "polls": waits.polls, "arms": waits.arms, "events": waits.events,
            "empty_wakeups": waits.empty_wakeups, "sleeps": waits.sleeps,
        });
        return println!("{line}");
    }
    println!("device      {device:?}");
    println!(
        "round trips {} of {} bytes, every reply checked",
        args.count, args.size
    );
    println!(
        "latency     mean {mean:.1} us, median {median:.1}, p90 {p90:.1}, p99 {p99:.1}, max {max:.1}"
    );
    println!(
        "waiting     {} polls, {} arms, {} events, {} empty wake-ups, {} sleeps",
        waits.polls, waits.arms, waits.events, waits.empty_wakeups, waits.sleeps
    );
}
