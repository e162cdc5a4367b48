//! Socket addresses in C's form, and which of the host's addresses belong to which device.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};

use if_addrs::{Interface, get_if_addrs};

use super::channel::Channel;
use super::device::Device;
use super::id::Id;
use crate::error::{During, Result};

/// # Safety
///
/// `address` is null, or points to a whole socket address of the family that it names.
pub(super) unsafe fn from_c(address: *const libc::sockaddr) -> Option<SocketAddr> {
    // SAFETY: the family says which type is there.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let v4 = address.cast::<libc::sockaddr_in>().read_unaligned();
                let ip = Ipv4Addr::from(u32::from_be(v4.sin_addr.s_addr));
                Some((ip, u16::from_be(v4.sin_port)).into())
            }
            libc::AF_INET6 => {
                let v6 = address.cast::<libc::sockaddr_in6>().read_unaligned();
                let ip = std::net::Ipv6Addr::from(v6.sin6_addr.s6_addr);
                // rdma_cm leaves an interface's index in addresses that have no scope, too.
                let scope = u32::from(ip.is_unicast_link_local()) * v6.sin6_scope_id;
                Some(SocketAddrV6::new(ip, u16::from_be(v6.sin6_port), 0, scope).into())
            }
            _ => None,
        }
    }
}

/// The host's addresses, IPv4 first.
pub(super) fn local() -> Result<BTreeSet<IpAddr>> {
    let interfaces = get_if_addrs().during("list the host's addresses")?;
    Ok(interfaces.iter().map(Interface::ip).collect())
}

/// The index of the interface that has `wanted`, or 0.
pub(super) fn interface_of(wanted: IpAddr) -> u32 {
    let mut interfaces = get_if_addrs().into_iter().flatten();
    let found = interfaces.find(|interface| interface.ip() == wanted);
    found.and_then(|interface| interface.index).unwrap_or(0)
}

/// Binds each address to see which device the kernel picks: that holds for every transport,
/// and for VLANs and bonds. Link-local addresses are left out, since they need a scope.
pub(super) fn of(device: &Device) -> Result<Vec<IpAddr>> {
    let channel = Channel::new()?;
    let mut addresses = Vec::new();
    for ip in local()? {
        let id = Id::new(channel.clone(), false)?;
        if id.bind((ip, 0).into()).is_ok() && id.context() == device.context.as_ptr() {
            addresses.push(ip);
        }
    }
    // A loopback address is bound to no device, so this is how siw on `lo` looks.
    if addresses.is_empty() && device.is_siw && loopback_works()? {
        addresses.push(Ipv4Addr::LOCALHOST.into());
    }
    Ok(addresses)
}

/// The kernel serves a loopback address with whichever device comes first, and RoCE then fails.
pub(super) fn loopback_works() -> Result<bool> {
    Ok(Device::all()?.iter().all(|device| device.is_iwarp()))
}
