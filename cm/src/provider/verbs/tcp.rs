//! Questions for the kernel's TCP, whose ports iWARP uses and whose sockets carry siw.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::net::netlink::SOCK_DIAG;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use socket2::{Domain, Socket, Type};

/// A port at `ip` that no TCP socket has. rdma_cm picks its own without asking TCP.
pub(super) fn free_port(ip: IpAddr) -> io::Result<u16> {
    let address = SocketAddr::new(ip, 0);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.bind(&address.into())?;
    Ok(socket
        .local_addr()?
        .as_socket()
        .map_or(0, |bound| bound.port()))
}

/// How many bytes wait in a connection's socket, by sock_diag(7).
///
/// A socket that is tied to an interface is found only with that `interface`'s index.
pub(super) fn unread_bytes(local: SocketAddr, peer: SocketAddr, interface: u32) -> io::Result<u32> {
    /// Where `idiag_rqueue` is in the answer.
    const UNREAD: usize = 72;

    let (kind, flags) = (SocketType::DGRAM, SocketFlags::CLOEXEC);
    let socket = net::socket_with(AddressFamily::NETLINK, kind, flags, Some(SOCK_DIAG))?;
    net::send(
        &socket,
        &question(local, peer, interface),
        SendFlags::empty(),
    )?;
    // The kernel has answered by the time that the send returns.
    let mut answer = [0u8; UNREAD + 4];
    net::recv(&socket, &mut answer, RecvFlags::DONTWAIT)?;
    let word = |at: usize| [answer[at], answer[at + 1], answer[at + 2], answer[at + 3]];
    if u16::from_ne_bytes([answer[4], answer[5]]) != SOCK_DIAG_BY_FAMILY {
        let code = i32::from_ne_bytes(word(HEADER));
        return Err(io::Error::from_raw_os_error(code.saturating_neg()));
    }
    Ok(u32::from_ne_bytes(word(UNREAD)))
}

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// The size of `nlmsghdr`.
const HEADER: usize = 16;

/// An `nlmsghdr`, and an `inet_diag_req_v2` that names one socket.
fn question(local: SocketAddr, peer: SocketAddr, interface: u32) -> Vec<u8> {
    let padded = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let family = if local.is_ipv4() {
        libc::AF_INET
    } else {
        libc::AF_INET6
    };
    let (any_state, no_cookie) = ([0xff; 4], [0xff; 8]);
    let request = [
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0][..],
        &any_state,
        &local.port().to_be_bytes(),
        &peer.port().to_be_bytes(),
        &padded(local),
        &padded(peer),
        &interface.to_ne_bytes(),
        &no_cookie,
    ]
    .concat();
    [
        &((HEADER + request.len()) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &request,
    ]
    .concat()
}
