//! Many connections, with a burst of messages each way. It talks to librdmacm's `ucmatose` too.
//!
//! Once every connection is up the server sends, the client answers, and the server disconnects.

mod common;

use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::{Result, bail};
use rdma_cm::{Config, Connector, Endpoint, Error, Interest, Listener};

/// Exchanges messages over many connections; without -s it is the server
#[derive(clap::Parser)]
#[command(name = "cmatose")]
struct Args {
    /// The server's name or address
    #[arg(short)]
    server: Option<String>,
    /// The local address to listen at or connect from
    #[arg(short)]
    bind: Option<IpAddr>,
    /// The server's port
    #[arg(short, default_value_t = 7471)]
    port: u16,
    /// How many connections to make
    #[arg(short, default_value_t = 1)]
    connections: usize,
    /// Messages each way on each connection
    #[arg(short = 'C', default_value_t = 10)]
    messages: u32,
    /// Bytes in each message
    #[arg(short = 'S', default_value_t = 100)]
    size: usize,
}

fn main() -> ExitCode {
    common::run(|args: Args| {
        let config = Config::default().recv_depth(args.messages);
        match &args.server {
            Some(server) => client(server, &args, config),
            None => server(&args, config),
        }
    })
}

fn server(args: &Args, config: Config) -> Result<()> {
    let address = args.bind.unwrap_or([0; 4].into());
    let listener = Listener::bind((address, args.port), &config)?;
    println!("listening at {}", listener.local_addr());
    let mut endpoints = Vec::new();
    for _ in 0..args.connections {
        let mut request = listener.get_request()?;
        for _ in 0..args.messages {
            request.post_recv(request.alloc(args.size)?)?;
        }
        endpoints.push(request.accept()?);
    }
    send_all(&mut endpoints, args)?;
    receive_all(&mut endpoints, args)?;
    Ok(endpoints.iter_mut().try_for_each(Endpoint::disconnect)?)
}

fn client(server: &str, args: &Args, config: Config) -> Result<()> {
    let config = args.bind.into_iter().fold(config, Config::source);
    let mut endpoints = Vec::new();
    for _ in 0..args.connections {
        let mut connector = Connector::resolve((server, args.port), &config)?;
        for _ in 0..args.messages {
            connector.post_recv(connector.alloc(args.size)?)?;
        }
        endpoints.push(connector.connect()?);
    }
    receive_all(&mut endpoints, args)?;
    send_all(&mut endpoints, args)?;
    for endpoint in &mut endpoints {
        match endpoint.wait(Interest::RECV, None) {
            Err(Error::Disconnected) => {}
            Err(error) => return Err(error.into()),
            Ok(_) => bail!("the server sent more than {} messages", args.messages),
        }
    }
    Ok(())
}

fn send_all(endpoints: &mut [Endpoint], args: &Args) -> Result<()> {
    for endpoint in endpoints {
        let mut message = endpoint.alloc(args.size)?;
        message.set_len(args.size)?;
        (0..args.messages).try_for_each(|_| endpoint.send(&message))?;
    }
    Ok(())
}

fn receive_all(endpoints: &mut [Endpoint], args: &Args) -> Result<()> {
    let (mut messages, mut bytes) = (0u64, 0);
    for endpoint in endpoints {
        for _ in 0..args.messages {
            bytes += endpoint.get_recv_completion()?.byte_len();
            messages += 1;
        }
    }
    println!("received {messages} messages, {bytes} bytes");
    Ok(())
}
