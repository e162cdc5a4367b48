//! The smallest client: one message each way. It talks to librdmacm's `rdma_server` too.

mod common;

use rdma_cm::{Config, Connector};

/// Sends 16 bytes to rdma_server and waits for its answer
#[derive(clap::Parser)]
#[command(name = "rdma_client")]
struct Args {
    /// The server's name or address
    #[arg(short, default_value = "127.0.0.1")]
    server: String,
    /// The server's port
    #[arg(short, default_value_t = 7471)]
    port: u16,
}

fn main() -> std::process::ExitCode {
    common::run(|Args { server, port }| {
        let mut connector = Connector::resolve((server, port), &Config::default())?;
        connector.post_recv(connector.alloc(16)?)?;
        let mut endpoint = connector.connect()?;

        endpoint.send(&[0; 16])?;
        let answer = endpoint.get_recv_completion()?;
        println!("received {} bytes", answer.byte_len());
        Ok(endpoint.disconnect()?)
    })
}
