//! The device under test, and connections over it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{env, process, thread};

use anyhow::Context;
use rdma_cm::{Config, ConnectRequest, Connector, Device, Endpoint, Listener};

use crate::{Result, skip};

fn ip_from(variable: &str) -> Option<IpAddr> {
    let text = env::var(variable).ok()?;
    Some(
        text.trim()
            .parse()
            .unwrap_or_else(|_| panic!("{variable}={text} is not an IP address")),
    )
}

/// The IP address of the device under test.
pub fn ip() -> IpAddr {
    ip_from("RDMA_TEST_ADDR").unwrap_or(Ipv4Addr::LOCALHOST.into())
}

/// Its IPv6 address. Without one, the test is skipped.
pub fn ip6() -> Result<IpAddr> {
    match (ip_from("RDMA_TEST_ADDR"), ip_from("RDMA_TEST_ADDR6")) {
        (_, Some(ip)) => Ok(ip),
        (Some(_), None) => skip("RDMA_TEST_ADDR6 is not set"),
        (None, None) if std::net::UdpSocket::bind("[::1]:0").is_err() => {
            skip("loopback has no IPv6")
        }
        (None, None) => Ok(Ipv6Addr::LOCALHOST.into()),
    }
}

/// Any free port on the device under test.
pub fn address() -> SocketAddr {
    SocketAddr::new(ip(), 0)
}

/// An address at `ip` where nothing listens, and which no other test will take meanwhile.
///
/// Each process has a port of its own, below those that the kernel hands out.
pub fn vacant_address(ip: IpAddr) -> Result<SocketAddr> {
    let ports = (0..8).map(|step| 20_000 + (process::id() + step * 1251) % 10_000);
    ports
        .map(|port| SocketAddr::new(ip, port as u16))
        .find(|address| Listener::bind(address, &Config::default()).is_ok())
        .context("no port is free")
}

/// Listens on any free port of the device under test.
pub fn bind(config: &Config) -> Result<Listener> {
    Ok(Listener::bind(address(), config)?)
}

/// The device under test.
pub fn device() -> Result<Device> {
    Ok(Connector::resolve((ip(), 1), &Config::default())?
        .device()
        .clone())
}

/// A client and a server, each with `receives` receives of `size` bytes posted.
pub fn pair(config: &Config, receives: usize, size: usize) -> Result<(Endpoint, Endpoint)> {
    pair_through(&bind(config)?, config, receives, size)
}

/// As [`pair`], through `listener`; `config` is the client's.
pub fn pair_through(
    listener: &Listener,
    config: &Config,
    receives: usize,
    size: usize,
) -> Result<(Endpoint, Endpoint)> {
    connect_pair(
        listener,
        config,
        |client| {
            (0..receives).try_for_each(|_| Ok(client.post_recv(client.alloc(size)?).map(drop)?))
        },
        |server| {
            (0..receives).try_for_each(|_| Ok(server.post_recv(server.alloc(size)?).map(drop)?))
        },
    )
}

/// A client and a server, each prepared by its function before they connect.
pub fn connect_pair(
    listener: &Listener,
    client_config: &Config,
    prepare_client: impl FnOnce(&mut Connector) -> Result<()>,
    prepare_server: impl FnOnce(&mut ConnectRequest) -> Result<()>,
) -> Result<(Endpoint, Endpoint)> {
    let mut connector = Connector::resolve(listener.local_addr(), client_config)?;
    prepare_client(&mut connector)?;
    let client = thread::spawn(move || {
        connector
            .connect()
            .inspect_err(|error| eprintln!("client: {error}"))
    });
    let mut request = listener.get_request()?;
    prepare_server(&mut request)?;
    let server = request.accept()?;
    Ok((client.join().expect("the client panicked")?, server))
}
