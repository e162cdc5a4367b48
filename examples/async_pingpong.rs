//! Measures round trips under tokio, through rdma-cm or, with `--messages`, rdma-msg.
//!
//! With neither `--listen` nor `--connect` it runs both ends.

mod common;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use rdma_cm::tokio::{Connector, Listener};
use rdma_cm::{Config, Error};

#[derive(clap::Parser)]
#[command(
    name = "async_pingpong",
    about = "Measures round trips under tokio; with no address it runs both ends"
)]
struct Args {
    /// Serve one client at this address, such as 0.0.0.0:7471
    #[arg(long, value_name = "ADDR", conflicts_with = "connect")]
    listen: Option<String>,
    /// Connect to this address, such as server:7471
    #[arg(long, value_name = "ADDR")]
    connect: Option<String>,
    /// Use rdma-msg instead of rdma-cm; give it to both ends
    #[arg(long)]
    messages: bool,
    /// Bytes in each message
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(..=MAX_SIZE as i64))]
    size: u32,
    /// Round trips to time, after a tenth as many to warm up
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

const MAX_SIZE: usize = 64 << 10;

fn main() -> ExitCode {
    common::run(|args: Args| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_io().build()?.block_on(async {
            if let Some(address) = args.connect.clone() {
                return measure(address, &args).await;
            }
            let address = match &args.listen {
                Some(address) => address.clone(),
                None => common::local_address()?.to_string(),
            };
            let (address, server) = if args.messages {
                let listener = rdma_msg::tokio::Listener::bind(address).await?;
                (listener.local_addr(), tokio::spawn(echo_messages(listener)))
            } else {
                let listener = Listener::bind(address, &Config::default()).await?;
                (listener.local_addr(), tokio::spawn(echo(listener)))
            };
            match args.listen {
                Some(_) => eprintln!("listening at {address}"),
                None => measure(address.to_string(), &args).await?,
            }
            server.await?
        })
    })
}

async fn echo(listener: Listener) -> Result<()> {
    let mut request = listener.get_request().await?;
    // With two receives, one is posted while the other is being answered.
    for _ in 0..2 {
        request.post_recv(request.alloc(MAX_SIZE)?)?;
    }
    let mut endpoint = request.accept().await?;
    loop {
        let message = match endpoint.get_recv_completion().await {
            Err(Error::Disconnected) => return Ok(()),
            message => message?,
        };
        endpoint.send(message.data()).await?;
        endpoint.post_recv(message.into_buffer())?;
    }
}

async fn echo_messages(listener: rdma_msg::tokio::Listener) -> Result<()> {
    let mut connection = listener.accept().await?;
    while let Some(message) = connection.recv().await? {
        connection.send(message).await?;
    }
    Ok(connection.close().await?)
}

async fn measure(address: String, args: &Args) -> Result<()> {
    if args.messages {
        let mut connection = rdma_msg::tokio::connect(address).await?;
        let round_trip = async |ping: &[u8]| {
            connection.send_slice(ping).await?;
            Ok(connection.recv().await?.is_some_and(|reply| reply == ping))
        };
        time(args, round_trip).await?;
        return Ok(connection.close().await?);
    }
    let mut connector = Connector::resolve(address, &Config::default()).await?;
    connector.post_recv(connector.alloc(MAX_SIZE)?)?;
    let mut endpoint = connector.connect().await?;
    let round_trip = async |ping: &[u8]| {
        endpoint.send(ping).await?;
        let reply = endpoint.get_recv_completion().await?;
        let is_same = reply.data() == ping;
        endpoint.post_recv(reply.into_buffer())?;
        Ok(is_same)
    };
    time(args, round_trip).await?;
    Ok(endpoint.disconnect().await?)
}

/// `round_trip` says whether its bytes came back.
async fn time(args: &Args, mut round_trip: impl AsyncFnMut(&[u8]) -> Result<bool>) -> Result<()> {
    let (size, count, warm_up) = (args.size, args.count, args.count / 10);
    let (mut ping, mut nanos) = (vec![0; size as usize], Histogram::<u64>::new(3)?);
    for round in 0..count.saturating_add(warm_up) {
        ping.fill(round as u8);
        let start = Instant::now();
        ensure!(
            round_trip(&ping).await?,
            "reply {round} differs from what was sent"
        );
        if round >= warm_up {
            nanos.record(start.elapsed().as_nanos() as u64)?;
        }
    }
    let mean = nanos.mean().round() / 1000.0;
    let [median, p99] = [0.5, 0.99].map(|q| nanos.value_at_quantile(q) as f64 / 1000.0);
    if args.json {
        let line = serde_json::json!({
            "size": size, "count": count, "mean_us": mean, "median_us": median, "p99_us": p99,
        });
        println!("{line}");
    } else {
        println!("round trips {count} of {size} bytes, every reply checked");
        println!("latency     mean {mean:.1} us, median {median:.1}, p99 {p99:.1}");
    }
    Ok(())
}
