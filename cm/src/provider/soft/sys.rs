//! The system calls that no safe crate offers.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{io, mem};

use libc::c_int;

/// Linux 6.15's `TCP_RTO_MAX_MS`.
const TCP_RTO_MAX_MS: c_int = 44;
/// `TCP_CLOSE`, in `tcpi_state`.
const TCP_CLOSE: u8 = 7;

/// What the kernel knows about a connection's health.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Health {
    /// It was reset, timed out, or closed by both sides.
    pub closed: bool,
    pub segments_in_flight: u32,
    /// Window probes since the peer last answered.
    pub unanswered_probes: u8,
    pub since_sent: Duration,
    pub since_heard: Duration,
}

fn check(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(super) fn health(socket: BorrowedFd<'_>) -> io::Result<Health> {
    // SAFETY: `tcp_info` is all integers.
    let mut info: libc::tcp_info = unsafe { mem::zeroed() };
    let mut length = size_of_val(&info) as libc::socklen_t;
    let (fd, value) = (socket.as_raw_fd(), (&raw mut info).cast());
    // SAFETY: the kernel writes at most `length` bytes to `info`.
    check(unsafe { libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, value, &mut length) })?;
    let since_heard = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
    Ok(Health {
        closed: info.tcpi_state == TCP_CLOSE,
        segments_in_flight: info.tcpi_unacked,
        unanswered_probes: info.tcpi_probes,
        since_sent: Duration::from_millis(info.tcpi_last_data_sent.into()),
        since_heard: Duration::from_millis(since_heard.into()),
    })
}

/// How many connections are waiting to be accepted, which a listener reports in this field.
pub(super) fn accept_queue(listener: BorrowedFd<'_>) -> io::Result<usize> {
    Ok(health(listener)?.segments_in_flight as usize)
}

/// The bytes written that the peer's kernel has not acknowledged. A FIN counts as one.
pub(super) fn unacknowledged(socket: BorrowedFd<'_>) -> io::Result<u64> {
    let mut count: c_int = 0;
    // SAFETY: this request writes one `int`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut count) })?;
    Ok(count as u64)
}

fn set_tcp_option(socket: BorrowedFd<'_>, name: c_int, value: c_int) -> io::Result<()> {
    let (pointer, length) = ((&raw const value).cast(), size_of_val(&value) as _);
    // SAFETY: the kernel reads `length` bytes from `value`.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_TCP, name, pointer, length) })
}

/// Bounds the pause between retransmissions, and between probes of a closed window.
pub(super) fn limit_backoff(socket: BorrowedFd<'_>, limit: Duration) -> io::Result<()> {
    let milliseconds = limit.as_millis().clamp(1_000, 120_000);
    set_tcp_option(socket, TCP_RTO_MAX_MS, milliseconds as c_int)
}

/// Leaves a client in the kernel until it has sent something, or a second has passed.
pub(super) fn defer_accept(listener: BorrowedFd<'_>) -> io::Result<()> {
    set_tcp_option(listener, libc::TCP_DEFER_ACCEPT, 1)
}
