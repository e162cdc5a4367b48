//! Unreliable datagrams, ten each way. It talks to librdmacm's `udaddy` too.
//!
//! It needs InfiniBand or RoCE.

mod common;

use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use rdma_cm::{Config, Connector, Endpoint, Listener, RecvCompletion, SendOptions};

/// Exchanges datagrams; without -s it is the server
#[derive(clap::Parser)]
#[command(name = "udaddy")]
struct Args {
    /// The server's name or address
    #[arg(short)]
    server: Option<String>,
    /// The local address to listen at or send from
    #[arg(short)]
    bind: Option<IpAddr>,
}

const PORT: u16 = 7174;
const COUNT: usize = 10;
const SIZE: usize = 100;
/// Nothing reports a lost datagram or a peer that has left.
const PATIENCE: Duration = Duration::from_secs(10);

fn main() -> ExitCode {
    common::run(|Args { server: name, bind }| {
        let config = Config::default().datagram(true);
        match name {
            Some(name) => client(&name, &bind.into_iter().fold(config, Config::source)),
            None => server(bind.unwrap_or([0; 4].into()), &config),
        }
    })
}

fn server(address: IpAddr, config: &Config) -> Result<()> {
    let listener = Listener::bind((address, PORT), config)?;
    println!("listening at {}", listener.local_addr());
    let mut request = listener.get_request()?;
    for _ in 0..COUNT {
        request.post_recv(request.alloc(SIZE)?)?;
    }
    let mut endpoint = request.accept()?;
    let datagrams = receive_all(&mut endpoint)?;
    let route = endpoint.route_to_sender(&datagrams[0])?;
    send_all(&mut endpoint, SendOptions::default().route(&route))
}

fn client(server: &str, config: &Config) -> Result<()> {
    let mut connector = Connector::resolve((server, PORT), config)?;
    for _ in 0..COUNT {
        connector.post_recv(connector.alloc(SIZE)?)?;
    }
    let mut endpoint = connector.connect()?;
    send_all(&mut endpoint, SendOptions::default())?;
    receive_all(&mut endpoint).map(drop)
}

fn send_all(endpoint: &mut Endpoint, options: SendOptions<'_>) -> Result<()> {
    // The C server answers to the queue pair that the immediate data names.
    let number = endpoint.queue_pair_number().context("no queue pair")?;
    for _ in 0..COUNT {
        let mut datagram = endpoint.alloc(SIZE)?;
        datagram.set_len(SIZE)?;
        endpoint.post_send_with(datagram, options.immediate(number))?;
    }
    Ok(endpoint.flush_timeout(PATIENCE)?)
}

fn receive_all(endpoint: &mut Endpoint) -> Result<Vec<RecvCompletion>> {
    let datagrams = (0..COUNT).map(|_| endpoint.get_recv_completion_timeout(PATIENCE));
    let datagrams: Vec<_> = datagrams.collect::<Result<_, _>>()?;
    let bytes: usize = datagrams.iter().map(RecvCompletion::byte_len).sum();
    println!("received {COUNT} datagrams, {bytes} bytes");
    Ok(datagrams)
}
