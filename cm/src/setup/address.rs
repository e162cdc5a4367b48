//! Addresses as people type them.

use std::fmt::Debug;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use crate::{Error, Result};

/// Every address that `name` stands for, and at least one. Looking a name up blocks.
pub(super) fn look_up(name: impl ToSocketAddrs + Debug) -> Result<Vec<SocketAddr>> {
    let found = name.to_socket_addrs().map_err(|cause| match cause.kind() {
        io::ErrorKind::InvalidInput => Error::invalid(format!(
            "{name:?} is not an address ({cause}); write host:port, as in server:7471, \
             192.0.2.1:7471 or [2001:db8::1]:7471"
        )),
        kind => Error::os(
            "resolve the name",
            io::Error::new(kind, format!("{name:?}: {cause}")),
        ),
    })?;
    let mut addresses = Vec::new();
    for mut address in found {
        // rdma_cm does not know that ::ffff:a.b.c.d is an IPv4 address.
        address.set_ip(address.ip().to_canonical());
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    if addresses.is_empty() {
        return Err(Error::invalid(format!("{name:?} stands for no address")));
    }
    Ok(addresses)
}

/// Tries `addresses` in turn until one works. Otherwise the error is the first one's.
pub(super) fn first_success<T>(
    addresses: impl IntoIterator<Item = SocketAddr>,
    mut attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    let mut first_error = None;
    for address in addresses {
        match attempt(address) {
            Err(error) if !matches!(error, Error::Cancelled) => first_error.get_or_insert(error),
            result => return result,
        };
    }
    Err(first_error.unwrap_or_else(|| Error::invalid("no address is left to try")))
}
