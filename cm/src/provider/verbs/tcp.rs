//! Questions for the kernel's TCP, whose ports iWARP uses and whose sockets carry siw.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rustix::net::netlink::SOCK_DIAG;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use socket2::{Domain, Socket, Type};

use super::addresses;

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

/// Tells whether a TCP socket listens at an address, by failing to bind it.
pub(super) struct ListenerProbe {
    address: SocketAddr,
    socket: Socket,
}

impl ListenerProbe {
    pub(super) fn new(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // So the listener's connections are not in the way.
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        Ok(Self { address, socket })
    }

    /// After `true` it holds the address, and is of no more use.
    pub(super) fn finds_none(&self) -> bool {
        self.socket.bind(&self.address.into()).is_ok()
    }
}

/// What sock_diag(7) says about the socket that carries a siw connection.
pub(super) struct Report {
    /// Bytes that have arrived, and that siw has not taken.
    pub unread: u32,
    /// All the bytes that have ever arrived.
    received: u64,
    /// All the bytes that the peer has ever acknowledged, and those that it has yet to.
    pub acknowledged: u64,
    pub unacknowledged: u32,
    /// How long the peer has acknowledged nothing, if it owes an acknowledgement.
    pub unanswered_for: Option<Duration>,
}

impl Report {
    /// For a responder's socket: whether more has come than an MPA request with `private_data`.
    pub(super) fn has_frame(&self, private_data: usize) -> bool {
        const LONGEST_MPA_HEADER: usize = 24;
        self.received > (LONGEST_MPA_HEADER + private_data) as u64
    }
}

/// `None` if the socket is gone or on another host, or the kernel does not tell.
pub(super) fn inspect(local: SocketAddr, peer: SocketAddr) -> Option<Report> {
    // siw ties a wildcard listener's sockets to the interface, and they are found only with it.
    let answer = ask(local, peer, 0)
        .or_else(|_| ask(local, peer, addresses::interface_of(local.ip())))
        .inspect_err(|error| log::debug!("cannot inspect the socket to {peer}: {error}"));
    parse(&answer.ok()?)
}

fn ask(local: SocketAddr, peer: SocketAddr, interface: u32) -> io::Result<Vec<u8>> {
    let (kind, flags) = (SocketType::DGRAM, SocketFlags::CLOEXEC);
    let socket = net::socket_with(AddressFamily::NETLINK, kind, flags, Some(SOCK_DIAG))?;
    net::send(
        &socket,
        &question(local, peer, interface),
        SendFlags::empty(),
    )?;
    // The kernel has answered by the time that the send returns.
    let mut answer = vec![0; 1024];
    net::recv(&socket, &mut answer[..], RecvFlags::DONTWAIT)?;
    if half_word(&answer, 4) != Some(SOCK_DIAG_BY_FAMILY) {
        let code = word(&answer, HEADER).unwrap_or_default() as i32;
        return Err(io::Error::from_raw_os_error(code.saturating_neg()));
    }
    Ok(answer)
}

/// Reads an `inet_diag_msg`, and the `tcp_info` among the attributes behind it.
fn parse(answer: &[u8]) -> Option<Report> {
    let mut attributes = answer.get(HEADER + 72..)?;
    while half_word(attributes, 2)? != INET_DIAG_INFO {
        attributes = attributes.get(
            usize::from(half_word(attributes, 0)?)
                .max(4)
                .next_multiple_of(4)..,
        )?;
    }
    let info = attributes.get(4..)?;
    let (probes, unacked, last_ack_ms) = (*info.get(3)?, word(info, 24)?, word(info, 56)?);
    // A live peer with a full window answers each probe before the next.
    let owes = unacked > 0 || probes > 1;
    Some(Report {
        unread: word(answer, HEADER + 56)?,
        received: double_word(info, 128)?,
        acknowledged: double_word(info, 120)?,
        unacknowledged: word(answer, HEADER + 60)?,
        unanswered_for: owes.then(|| Duration::from_millis(last_ack_ms.into())),
    })
}

fn double_word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn half_word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

const INET_DIAG_INFO: u16 = 2;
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
        &[
            family as u8,
            libc::IPPROTO_TCP as u8,
            1 << (INET_DIAG_INFO - 1),
            0,
        ][..],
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

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_probe_tells_a_listener_from_its_connections() -> io::Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let _connection = (TcpStream::connect(address)?, listener.accept()?);
        let probe = ListenerProbe::new(address)?;
        assert!(!probe.finds_none() && !probe.finds_none());
        // A drop would not do while a child that another test is starting holds the descriptor.
        net::shutdown(&listener, net::Shutdown::Read)?;
        assert!(probe.finds_none());
        Ok(())
    }
}
