//! A small key-value service on `Listener::serve`, and a load generator that checks every reply.
//!
//! With neither `--listen` nor `--connect` it runs both ends.

mod client;
#[path = "../common/mod.rs"]
mod common;
mod protocol;
mod server;

use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;
use rustix::process::{Resource, getrlimit, setrlimit};

#[derive(clap::Parser)]
#[command(
    name = "kv",
    about = "A key-value server and its clients; with no address it runs both ends"
)]
struct Args {
    #[command(flatten)]
    ends: common::Ends,
    /// The server's threads
    #[arg(
        long,
        value_name = "N",
        default_value_t = 2,
        conflicts_with = "connect"
    )]
    threads: usize,
    /// Connections that each keep one request outstanding
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=1 << 20))]
    clients: u32,
    /// Further connections that stay silent
    #[arg(long, value_name = "N", default_value_t = 0)]
    idle: u32,
    /// Requests to time, of all clients together
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u64).range(1..))]
    requests: u64,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    common::run(|args: Args| {
        // The usual soft limit of 1,024 descriptors is enough for only a few hundred connections.
        let mut descriptors = getrlimit(Resource::Nofile);
        descriptors.current = descriptors.maximum;
        setrlimit(Resource::Nofile, descriptors)?;

        if let Some(address) = &args.ends.connect {
            return client::measure(address, &args);
        }
        if let Some(address) = &args.ends.listen {
            let server = server::start(address, args.threads)?;
            eprintln!("listening at {}", server.local_addr());
            return Err(server.wait().into());
        }
        let server = server::start(common::local_address()?, args.threads)?;
        client::measure(&server.local_addr().to_string(), &args)?;
        server.shutdown(Duration::from_secs(5));
        Ok(())
    })
}
