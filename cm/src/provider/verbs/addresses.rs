//! Socket addresses in C's form, and which of the host's addresses belong to which device.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::ptr;

use super::channel::Channel;
use super::device::Device;
use super::ffi::minus_one;
use super::id::Id;
use crate::error::{During, Result};

/// rdma_cm does not take an IPv4-mapped address for the IPv4 address that it stands for.
pub(super) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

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

/// Calls `visit` with each of the host's addresses and the name of its interface.
fn each_local(mut visit: impl FnMut(IpAddr, &CStr)) -> Result<()> {
    let mut list = ptr::null_mut();
    // SAFETY: the list is read only between the call that makes it and the one that frees it.
    unsafe {
        minus_one(libc::getifaddrs(&mut list)).during("list the network interfaces")?;
        let mut next = list;
        while let Some(interface) = next.as_ref() {
            if let Some(address) = from_c(interface.ifa_addr) {
                visit(address.ip(), CStr::from_ptr(interface.ifa_name));
            }
            next = interface.ifa_next;
        }
        libc::freeifaddrs(list);
    }
    Ok(())
}

/// The host's addresses, IPv4 first.
pub(super) fn local() -> Result<BTreeSet<IpAddr>> {
    let mut addresses = BTreeSet::new();
    each_local(|ip, _| addresses.extend([ip]))?;
    Ok(addresses)
}

/// The index of the interface that has `wanted`, or 0.
pub(super) fn interface_of(wanted: IpAddr) -> u32 {
    let mut index = 0;
    let listed = each_local(|ip, name| {
        if ip == wanted {
            // SAFETY: the name is a C string.
            index = unsafe { libc::if_nametoindex(name.as_ptr()) };
        }
    });
    listed.map_or(0, |()| index)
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
