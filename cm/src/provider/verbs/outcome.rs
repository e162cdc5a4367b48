//! What the connection manager's failures mean to a user.

use std::io;
use std::net::SocketAddr;

use bytes::Bytes;

use super::channel::CmEvent;
use super::diagnosis;
use super::sys::rdma_cm_event_type::*;
use crate::error::Error;
use crate::provider::Provider;

const PROVIDER: Provider = Provider::Verbs;

// The reasons in an InfiniBand reject.
const NO_SUCH_SERVICE: i32 = 8;
const BY_APPLICATION: i32 = 28;
// The verdicts of a datagram look-up.
const LOOKUP_UNSUPPORTED: i32 = 1;
const LOOKUP_REJECTED: i32 = 2;

/// Why an event ended an attempt to reach `address`.
pub(super) fn of_event(event: CmEvent, address: SocketAddr) -> Error {
    match (event.kind, event.status) {
        (RDMA_CM_EVENT_REJECTED, NO_SUCH_SERVICE)
        | (RDMA_CM_EVENT_UNREACHABLE, LOOKUP_UNSUPPORTED) => refused(address),
        (RDMA_CM_EVENT_REJECTED, BY_APPLICATION) | (RDMA_CM_EVENT_UNREACHABLE, LOOKUP_REJECTED) => {
            rejected(address, event.private_data)
        }
        // Some iWARP cards report a reject as a refusal.
        (RDMA_CM_EVENT_REJECTED, ..0) if !event.private_data.is_empty() => {
            rejected(address, event.private_data)
        }
        // A bare -1 is librdmacm's own failure, not `EPERM`.
        (_, ..-1) => of_errno(
            io::Error::from_raw_os_error(event.status.saturating_neg()),
            address,
        ),
        (kind, status) => unreachable(address, format!("{}, status {status}", name(kind))),
    }
}

/// As [`of_errno`], for the connect itself. On iWARP that is when TCP first sees the source port.
pub(super) fn of_connect(cause: io::Error, address: SocketAddr) -> Error {
    match cause.raw_os_error() {
        // The second is what siw says if a stop makes the kernel start the call again.
        Some(libc::EADDRINUSE | libc::EADDRNOTAVAIL) => {
            Error::os("connect from the source port", io::ErrorKind::AddrInUse)
        }
        _ => of_errno(cause, address),
    }
}

/// Why a call ended an attempt to reach `address`.
pub(super) fn of_errno(cause: io::Error, address: SocketAddr) -> Error {
    match cause.raw_os_error() {
        Some(libc::ECONNREFUSED) => refused(address),
        // iWARP cannot tell a reject from a listener that closed before it answered. The close
        // shows in an event, or in the connect itself if that has yet to return.
        Some(libc::ECONNRESET | libc::ECONNABORTED | libc::EPIPE) => {
            rejected(address, Bytes::new())
        }
        Some(libc::ENODEV) => diagnosis::not_behind_a_device(address.ip()),
        Some(libc::ETIMEDOUT) => unreachable(address, "there was no answer".into()),
        _ => unreachable(address, cause.to_string()),
    }
}

fn refused(address: SocketAddr) -> Error {
    let provider = PROVIDER;
    Error::Refused { provider, address }
}

fn rejected(address: SocketAddr, data: Bytes) -> Error {
    Error::Rejected {
        provider: PROVIDER,
        address,
        data,
    }
}

pub(super) fn unreachable(address: SocketAddr, reason: String) -> Error {
    Error::Unreachable {
        provider: PROVIDER,
        address,
        reason: reason.into(),
    }
}

fn name(kind: u32) -> &'static str {
    match kind {
        RDMA_CM_EVENT_ADDR_ERROR => "the address could not be resolved",
        RDMA_CM_EVENT_ROUTE_ERROR => "the route could not be resolved",
        RDMA_CM_EVENT_REJECTED => "the peer's connection manager turned the request down",
        RDMA_CM_EVENT_DISCONNECTED => "the peer hung up",
        _ => "the handshake failed",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(kind: u32, status: i32, data: &'static [u8]) -> Error {
        let event = CmEvent {
            kind,
            status,
            private_data: Bytes::from_static(data),
            ..CmEvent::default()
        };
        of_event(event, ([192, 0, 2, 1], 7471).into())
    }

    #[test]
    fn each_transport_tells_a_reject_from_a_closed_port() {
        let (rejected, unreachable) = (RDMA_CM_EVENT_REJECTED, RDMA_CM_EVENT_UNREACHABLE);
        for (kind, status) in [
            (rejected, 8),
            (rejected, -libc::ECONNREFUSED),
            (unreachable, 1),
        ] {
            assert!(matches!(outcome(kind, status, b""), Error::Refused { .. }));
        }
        for (kind, status) in [
            (rejected, 28),
            (rejected, -libc::ECONNRESET),
            (unreachable, 2),
        ] {
            let error = outcome(kind, status, b"busy");
            assert!(matches!(error, Error::Rejected { data, .. } if data == "busy"));
        }
    }

    #[test]
    fn a_listener_that_closes_is_a_reject_whichever_step_notices() {
        for errno in [libc::ECONNRESET, libc::ECONNABORTED, libc::EPIPE] {
            let address = ([192, 0, 2, 1], 7471).into();
            for error in [
                of_errno(io::Error::from_raw_os_error(errno), address),
                outcome(RDMA_CM_EVENT_REJECTED, -errno, b""),
                outcome(RDMA_CM_EVENT_CONNECT_ERROR, -errno, b""),
            ] {
                assert!(matches!(error, Error::Rejected { .. }), "{error}");
            }
        }
    }

    #[test]
    fn an_unknown_status_stays_in_the_message() {
        for status in [-1, 10, i32::MAX] {
            let text = outcome(RDMA_CM_EVENT_REJECTED, status, b"").to_string();
            assert!(text.ends_with(&format!("status {status}")), "{text}");
        }
    }
}
