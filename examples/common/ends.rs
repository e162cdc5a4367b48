//! Being the server, the client or both.

use std::net::SocketAddr;
use std::thread;

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct Ends {
    /// Serve at this address, such as 0.0.0.0:7471
    #[arg(long, value_name = "ADDR", conflicts_with = "connect")]
    pub listen: Option<String>,
    /// Connect to this address, such as server:7471
    #[arg(long, value_name = "ADDR")]
    pub connect: Option<String>,
}

impl Ends {
    /// Runs the end that was asked for, or else both.
    ///
    /// `bind` returns the address that it got, and a server that ends when its one client does.
    pub fn run<Server: FnOnce() -> Result<()> + Send + 'static>(
        &self,
        bind: impl FnOnce(&str) -> Result<(SocketAddr, Server)>,
        client: impl FnOnce(&str) -> Result<()>,
    ) -> Result<()> {
        if let Some(address) = &self.connect {
            return client(address);
        }
        if let Some(address) = &self.listen {
            let (address, server) = bind(address)?;
            eprintln!("listening at {address}");
            return server();
        }
        let (address, server) = bind(&super::local_address()?.to_string())?;
        let server = thread::spawn(server);
        let Err(failure) = client(&address.to_string()) else {
            return server.join().expect("the server panicked");
        };
        // The server may know the cause, but it waits for ever if the client never came.
        match server.is_finished().then(|| server.join()) {
            Some(Ok(Err(cause))) => bail!("{failure:#} (the server says: {cause:#})"),
            _ => Err(failure),
        }
    }
}
