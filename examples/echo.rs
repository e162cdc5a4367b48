//! Sends every message back, with a thread for each client.

mod common;

use rdma_msg::{Connection, Listener};

#[derive(clap::Parser)]
struct Args {
    /// Where to listen, such as 0.0.0.0:7471
    address: String,
}

fn main() -> std::process::ExitCode {
    common::run(|Args { address }| {
        let listener = Listener::bind(&address)?;
        println!("listening at {}", listener.local_addr());
        loop {
            let client = listener.accept()?;
            std::thread::spawn(|| echo(client).inspect_err(|error| eprintln!("error: {error}")));
        }
    })
}

fn echo(mut connection: Connection) -> rdma_msg::Result<()> {
    while let Some(message) = connection.recv()? {
        connection.send(message)?;
    }
    connection.close()
}
