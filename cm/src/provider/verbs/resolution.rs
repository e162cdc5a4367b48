//! A client's first step: a source address, and a look for the way to the peer.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::channel::Channel;
use super::device::Device;
use super::id::Id;
use super::{diagnosis, outcome, tcp};
use crate::error::Result;
use crate::provider::Options;

/// A port that is free in TCP may be taken in rdma_cm.
const PORT_ATTEMPTS: usize = 4;

/// An id on a channel of its own, which will report `RDMA_CM_EVENT_ADDR_RESOLVED` or an error.
pub(super) fn start(peer: SocketAddr, options: &Options) -> Result<Id> {
    let channel = Channel::new()?;
    if peer.ip().is_loopback() || peer.ip().is_unspecified() {
        diagnosis::check_loopback(peer.ip())?;
    }
    let source = options.source.map(|ip| ip.to_canonical());
    let ip = source.unwrap_or(match peer.ip() {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    });
    // An iWARP connect fails if any TCP socket has the source port.
    let attempts = if may_use_tcp()? { PORT_ATTEMPTS } else { 0 };
    let free_in_tcp = (0..attempts).filter_map(|_| tcp::free_port(ip).ok());
    let attempt = |from| -> Result<_> {
        let id = Id::new(channel.clone(), options.datagram)?;
        id.configure(options)?;
        Ok(id.resolve_address(from, peer).map(|()| id))
    };
    for port in free_in_tcp {
        if let Ok(id) = attempt(Some(SocketAddr::new(ip, port)))? {
            return Ok(id);
        }
    }
    attempt(source.map(|ip| SocketAddr::new(ip, 0)))?.map_err(|cause| {
        match (source, cause.raw_os_error()) {
            (Some(ip), Some(libc::EADDRNOTAVAIL | libc::ENODEV)) => diagnosis::not_on_a_device(ip),
            _ => outcome::of_errno(cause, peer),
        }
    })
}

fn may_use_tcp() -> Result<bool> {
    let mut devices = Device::known();
    if devices.is_empty() {
        devices = Device::all()?;
    }
    Ok(devices.iter().any(|device| device.is_iwarp()))
}
