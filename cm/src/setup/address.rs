//! Addresses as people type them.

use std::fmt::Debug;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use crate::{Error, Result};

/// Every address that `name` stands for, and at least one. Looking a name up blocks.
pub(super) fn look_up(name: impl ToSocketAddrs + Debug) -> Result<Vec<SocketAddr>> {
    let found = (name.to_socket_addrs()).map_err(|cause| explain(&format!("{name:?}"), cause))?;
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

/// `shown` is the name's `Debug` form, which is all that its type promises.
fn explain(shown: &str, cause: io::Error) -> Error {
    let host = shown.split('"').nth(1).unwrap_or(shown);
    let mistake = match () {
        _ if host.contains("://") => "it is a URL".into(),
        _ if shown.contains('"') && host.contains([' ', '\\']) => {
            "it has a blank or a control character".into()
        }
        _ if cause.kind() == io::ErrorKind::InvalidInput => cause.to_string(),
        _ if matches!(host.rsplit_once(':').map_or(host, |both| both.0), "" | "*") => {
            "it has no host, and every device is 0.0.0.0 or [::]".into()
        }
        _ if host.starts_with('[') && host.contains('%') => {
            "in brackets, an interface is given by its number in `ip link`".into()
        }
        _ if host.starts_with('[') && host.ends_with(']') => {
            "a host that comes apart from its port takes no brackets".into()
        }
        _ => {
            let text = format!("{shown}: {cause}; check its spelling, or give an IP address");
            return Error::os("resolve the name", io::Error::new(cause.kind(), text));
        }
    };
    Error::invalid(format!(
        "{shown} is not an address ({mistake}); write host:port, as in server:7471, \
         192.0.2.1:7471 or [2001:db8::1]:7471"
    ))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_look_up_names_the_mistake() {
        let cases: [(&dyn Debug, _); 9] = [
            (&":7471", "no host"),
            (&"*:7471", "no host"),
            (&("", 7471), "no host"),
            (&"rdma://server:7471", "a URL"),
            (&" 192.0.2.1:7471", "a blank"),
            (&"server\n:7471", "a control character"),
            (&"[fe80::1%eth0]:7471", "by its number"),
            (&("[::1]", 7471), "no brackets"),
            (&("sevrer", 7471), "check its spelling"),
        ];
        for (name, mistake) in cases {
            let text = explain(&format!("{name:?}"), io::Error::other("not known")).to_string();
            assert!(text.contains(mistake), "{text}");
        }
    }
}
