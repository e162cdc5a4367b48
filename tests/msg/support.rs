//! Connections, peers and messages for the tests.

use std::os::fd::BorrowedFd;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use harness::{Child, Result};
use rdma_msg::{Bytes, Config, Connection, Listener, Provider};
use rustix::event::{PollFd, PollFlags, poll};

pub const MIB: usize = 1 << 20;
/// A timeout that is meant to pass.
pub const BRIEFLY: Duration = Duration::from_millis(30);

pub fn bind(config: &Config) -> Result<Listener> {
    Ok(Listener::bind_with(harness::address(), config)?)
}

/// A client and a server.
pub fn pair() -> Result<(Connection, Connection)> {
    pair_with(&Config::default())
}

pub fn pair_with(config: &Config) -> Result<(Connection, Connection)> {
    pair_through(&bind(config)?, config)
}

pub fn pair_through(listener: &Listener, config: &Config) -> Result<(Connection, Connection)> {
    let (address, config) = (listener.local_addr(), config.clone());
    let client = spawn(move || Ok(rdma_msg::connect_with(address, &config)?));
    let server = listener.accept()?;
    Ok((client.join()?, server))
}

/// A connection to another process, which runs `peer` and calls [`connect_to_parent`].
pub fn with_peer(
    peer: impl Fn(&[String]) -> Result<()>,
    config: &Config,
) -> Result<(Connection, Child)> {
    let listener = bind(config)?;
    let child = Child::spawn(harness::peer(peer)?.arg(listener.local_addr().to_string()))?;
    Ok((listener.accept()?, child))
}

pub fn connect_to_parent(arguments: &[String]) -> Result<Connection> {
    Ok(rdma_msg::connect(&arguments[0])?)
}

pub fn is_soft() -> Result<bool> {
    Ok(Provider::detect()? == Provider::Soft)
}

pub struct Thread<T>(JoinHandle<Result<T>>);

pub fn spawn<T: Send + 'static>(job: impl FnOnce() -> Result<T> + Send + 'static) -> Thread<T> {
    Thread(thread::spawn(|| {
        job().inspect_err(|error| eprintln!("a thread failed: {error:#}"))
    }))
}

impl<T> Thread<T> {
    pub fn join(self) -> Result<T> {
        self.0.join().expect("a thread panicked")
    }
}

pub fn echo(mut connection: Connection) -> Result<()> {
    while let Some(message) = connection.recv()? {
        connection.send(message)?;
    }
    Ok(connection.close()?)
}

pub fn next(connection: &mut Connection) -> Result<Bytes> {
    connection.recv()?.context("the peer finished early")
}

/// Bytes that differ with `seed`, and in which a piece that is out of place shows.
pub fn pattern(seed: usize, length: usize) -> Bytes {
    let period = (0..length.min(4099)).map(|index| ((index + seed) * 31 + index / 256) as u8);
    let mut bytes = period.collect::<Vec<_>>().repeat(length.div_ceil(4099));
    bytes.truncate(length);
    bytes.into()
}

pub fn sleep_on(fds: &[BorrowedFd<'_>]) -> Result<()> {
    let mut fds: Vec<_> = fds
        .iter()
        .map(|fd| PollFd::new(fd, PollFlags::IN))
        .collect();
    rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
    Ok(())
}

/// With no keepalive there is no timer to hide a lost wake-up or send a forgotten message.
pub fn untimed() -> Config {
    Config::default().keepalive(None)
}
