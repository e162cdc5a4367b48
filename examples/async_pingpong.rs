//! Measures round trips under tokio, through rdma-cm or, with `--messages`, rdma-msg.
//!
//! With neither `--listen` nor `--connect` it runs both ends.

mod common;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use rdma_cm::tokio::{Connector, Listener};
use rdma_cm::{Config, Error};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

#[derive(clap::Parser)]
#[command(
    name = "async_pingpong",
    about = "Measures round trips under tokio; with no address it runs both ends"
)]
struct Args {
    #[command(flatten)]
    ends: common::Ends,
    #[command(flatten)]
    load: common::Load<{ MAX_SIZE as u32 }, 10_000>,
    /// Use rdma-msg instead of rdma-cm; give it to both ends
    #[arg(long)]
    messages: bool,
}

const MAX_SIZE: usize = 64 << 10;

fn main() -> ExitCode {
    common::run(|args: Args| {
        let bind = |address: &str| {
            let runtime = runtime()?;
            let (address, server) = runtime.block_on(start_server(address, args.messages))?;
            Ok((address, move || runtime.block_on(server)?))
        };
        args.ends
            .run(bind, |address| runtime()?.block_on(measure(address, &args)))
    })
}

/// Each end has a thread and a runtime of its own.
fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_io().build()?)
}

async fn start_server(
    address: &str,
    messages: bool,
) -> Result<(SocketAddr, JoinHandle<Result<()>>)> {
    if messages {
        let listener = rdma_msg::tokio::Listener::bind(address).await?;
        return Ok((listener.local_addr(), tokio::spawn(echo_messages(listener))));
    }
    let listener = Listener::bind(address, &Config::default()).await?;
    Ok((listener.local_addr(), tokio::spawn(echo(listener))))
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

async fn measure(address: &str, args: &Args) -> Result<()> {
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
    let (size, count, warm_up) = (args.load.size, args.load.count, args.load.count / 10);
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
    let latency = common::Latency::of(&nanos);
    if args.load.json {
        let line = serde_json::json!({
            "size": size, "count": count,
            "mean_us": latency.mean, "median_us": latency.median, "p99_us": latency.p99,
        });
        println!("{line}");
    } else {
        println!("round trips {count} of {size} bytes, every reply checked");
        println!("latency     {latency}");
    }
    Ok(())
}
