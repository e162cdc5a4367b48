//! Pings with RDMA Reads and Writes. It talks to librdmacm's `rping` too.
//!
//! In each round the client names a source, which the server reads, and then a sink, into which
//! the server writes the same text. The server answers each name with a go-ahead.

mod common;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use bytes::{Buf, BufMut};
use clap::value_parser;
use rdma_cm::{Access, Config, Connector, Endpoint, Error, Listener, Region, RemoteSlice};

/// Pings with RDMA Reads and Writes
#[derive(clap::Parser)]
#[command(name = "rping", group = clap::ArgGroup::new("role").required(true))]
struct Args {
    /// Serve one client
    #[arg(short, group = "role")]
    server: bool,
    /// Be the client
    #[arg(short, group = "role", requires = "address")]
    client: bool,
    /// The address to connect to, or to listen at
    #[arg(short, default_value = "0.0.0.0")]
    address: String,
    /// The server's port
    #[arg(short, default_value_t = 7174)]
    port: u16,
    /// Client: how many pings to send; 0 means no end
    #[arg(short = 'C', default_value_t = 0)]
    count: u64,
    /// Client: bytes in each ping
    #[arg(short = 'S', default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    size: u16,
    /// Client: check that each ping comes back unchanged
    #[arg(short = 'V')]
    validate: bool,
    /// Print each ping
    #[arg(short)]
    verbose: bool,
    /// Ask for a CRC on every frame (soft provider)
    #[arg(long)]
    crc: bool,
}

/// Every message is an address, a key and a length, big-endian, even where they mean nothing.
const MESSAGE_SIZE: usize = 16;

fn main() -> ExitCode {
    common::run(|args: Args| {
        let config = Config::default().crc(args.crc);
        let rounds = match args.server {
            true => serve(&args, &config)?,
            false => ping(&args, &config)?,
        };
        println!("{rounds} pings");
        Ok(())
    })
}

fn ping(args: &Args, config: &Config) -> Result<u64> {
    let mut connector = Connector::resolve((&*args.address, args.port), config)?;
    connector.post_recv(connector.alloc(MESSAGE_SIZE)?)?;
    let mut endpoint = connector.connect()?;

    let size = args.size.into();
    let mut source = endpoint.domain().region(size, Access::READ)?;
    let sink = endpoint.domain().region(size, Access::WRITE)?;
    let mut echo = vec![0; size];
    for round in (0..).take_while(|&round| round < args.count || args.count == 0) {
        let text = ping_text(round, size);
        source.write_at(0, &text)?;
        offer(&mut endpoint, &source)?;
        offer(&mut endpoint, &sink)?;
        sink.read_at(0, &mut echo)?;
        ensure!(
            !args.validate || echo == text,
            "ping {round} came back changed"
        );
        show(args, &echo);
    }
    endpoint.disconnect()?;
    Ok(args.count)
}

/// A label, then letters that start one further on in each round, then a NUL.
fn ping_text(round: u64, size: usize) -> Vec<u8> {
    let letters = b'A'..=b'z';
    let start = round % letters.len() as u64;
    let label = format!("rdma-ping-{round}: ");
    let text = label.bytes().chain(letters.cycle().skip(start as usize));
    text.take(size - 1).chain([0]).collect()
}

/// Names `region` to the server, and waits until the server is done with it.
fn offer(endpoint: &mut Endpoint, region: &Region) -> Result<()> {
    let mut message = Vec::with_capacity(MESSAGE_SIZE);
    message.put_u64(region.remote().address());
    message.put_u32(region.remote().key());
    message.put_u32(region.len() as u32);
    endpoint.send(&message)?;
    receive(endpoint).map(drop)
}

fn serve(args: &Args, config: &Config) -> Result<u64> {
    let listener = Listener::bind((&*args.address, args.port), config)?;
    println!("listening at {}", listener.local_addr());
    let mut request = listener.get_request()?;
    request.post_recv(request.alloc(MESSAGE_SIZE)?)?;
    let mut endpoint = request.accept()?;

    let mut rounds = 0;
    loop {
        let source = match receive(&mut endpoint) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Disconnected)) => {
                return Ok(rounds);
            }
            source => source?,
        };
        endpoint.post_read(endpoint.alloc(u16::MAX.into())?, source)?;
        let read = endpoint.get_send_completion()?;
        let mut text = read.into_buffer().expect("a Read has a buffer");
        show(args, &text);
        endpoint.send(&[0; MESSAGE_SIZE])?;

        let sink = receive(&mut endpoint)?;
        text.set_len(text.len().min(before_nul(&text).len() + 1))?;
        endpoint.post_write(text, sink)?;
        endpoint.get_send_completion()?;
        endpoint.send(&[0; MESSAGE_SIZE])?;
        rounds += 1;
    }
}

fn receive(endpoint: &mut Endpoint) -> Result<RemoteSlice> {
    let message = endpoint.get_recv_completion()?;
    let mut bytes = message.data();
    ensure!(
        bytes.len() == MESSAGE_SIZE,
        "the peer sent {} bytes, so it is not rping",
        bytes.len()
    );
    let slice = RemoteSlice::new(bytes.get_u64(), bytes.get_u32(), bytes.get_u32().into());
    endpoint.post_recv(message.into_buffer())?;
    Ok(slice)
}

fn before_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or(text)
}

fn show(args: &Args, text: &[u8]) {
    if args.verbose {
        println!("ping data: {}", before_nul(text).escape_ascii());
    }
}
