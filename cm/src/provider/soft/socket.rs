//! A non-blocking TCP socket that never raises SIGPIPE.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, RecvFlags, SendFlags};
use socket2::{Protocol, SockAddr, Socket, Type};

use crate::error::{During, Error, Result};

/// Opens a socket for `address`'s family, with the settings that accepted sockets inherit.
pub(super) fn open(address: SocketAddr, tos: Option<u8>) -> Result<Socket> {
    let family = socket2::Domain::for_address(address);
    let socket = Socket::new(family, Type::STREAM.nonblocking(), Some(Protocol::TCP))
        .during("open a socket")?;
    socket.set_tcp_nodelay(true).during("set TCP_NODELAY")?;
    if let Some(tos) = tos {
        if address.is_ipv6() {
            (socket.set_tclass_v6(tos.into())).during("set the traffic class")?;
        }
        (socket.set_tos_v4(tos.into())).during("set the type of service")?;
    }
    Ok(socket)
}

pub(super) fn bind(socket: &Socket, address: SocketAddr) -> Result<()> {
    socket.bind(&address.into()).map_err(|error| match error.kind() {
        io::ErrorKind::AddrNotAvailable => Error::NoDevice(
            format!(
                "{} is not an address of this host (soft provider); use one that `ip address` shows",
                address.ip()
            )
            .into(),
        ),
        _ => Error::os("bind the address", error),
    })
}

/// An IPv4 peer of an IPv6 listener is shown as IPv4.
pub(super) fn plain_address(address: &SockAddr) -> Option<SocketAddr> {
    let address = address.as_socket()?;
    Some(match address.ip().to_canonical() {
        ip if ip.is_ipv4() => SocketAddr::new(ip, address.port()),
        _ => address,
    })
}

/// Which of `events` hold, or an error or hang-up, within `timeout`. A signal cuts it short.
pub(super) fn ready(fd: BorrowedFd<'_>, events: PollFlags, timeout: Duration) -> PollFlags {
    let mut fds = [PollFd::from_borrowed_fd(fd, events)];
    let _ = poll(&mut fds, Timespec::try_from(timeout).ok().as_ref());
    fds[0].revents()
}

pub(super) fn shut_down(socket: &Socket, how: Shutdown) {
    // This fails only if the connection has gone already.
    let _ = socket.shutdown(how);
}

/// Reads and writes on a socket.
pub(super) struct Stream<'a> {
    fd: BorrowedFd<'a>,
    flags: SendFlags,
}

impl<'a> Stream<'a> {
    #[inline]
    pub(super) fn new(socket: &'a Socket) -> Self {
        Self {
            fd: socket.as_fd(),
            flags: SendFlags::NOSIGNAL,
        }
    }

    /// Keeps TCP from joining one write to the next, so that each starts a segment.
    #[inline]
    pub(super) fn in_records(mut self, enabled: bool) -> Self {
        self.flags.set(SendFlags::EOR, enabled);
        self
    }
}

impl Read for Stream<'_> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(net::recv(self.fd, buffer, RecvFlags::empty())?.0)
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        Ok(net::recvmsg(
            self.fd,
            buffers,
            &mut Default::default(),
            RecvFlags::empty(),
        )?
        .bytes)
    }
}

impl Write for Stream<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(net::send(self.fd, bytes, self.flags)?)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(net::sendmsg(
            self.fd,
            slices,
            &mut Default::default(),
            self.flags,
        )?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
