//! The smallest server: one message each way. It talks to librdmacm's `rdma_client` too.

mod common;

use rdma_cm::{Config, Listener};

/// Answers the 16 bytes of one rdma_client
#[derive(clap::Parser)]
#[command(name = "rdma_server")]
struct Args {
    /// The address to listen at
    #[arg(short = 's', default_value = "0.0.0.0")]
    address: String,
    /// The port to listen at
    #[arg(short, default_value_t = 7471)]
    port: u16,
}

fn main() -> std::process::ExitCode {
    common::run(|Args { address, port }| {
        let listener = Listener::bind((address, port), &Config::default())?;
        println!("listening at {}", listener.local_addr());
        let mut request = listener.get_request()?;
        request.post_recv(request.alloc(16)?)?;
        let mut endpoint = request.accept()?;

        let message = endpoint.get_recv_completion()?;
        println!("received {} bytes", message.byte_len());
        endpoint.send(&[0; 16])?;
        Ok(endpoint.disconnect()?)
    })
}
