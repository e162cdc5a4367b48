//! The crate's one error type.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;

use crate::provider::{Provider, Status};

/// A `Result` whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[doc(alias = "rdma_event_str")]
pub enum Error {
    /// The deadline passed. After a wait, the connection still works.
    #[error("timed out while {step}")]
    TimedOut {
        /// What was under way, such as "waiting for a receive".
        step: &'static str,
    },

    /// A [`Canceller`](crate::Canceller) is set. The connection still works.
    #[error("the wait was cancelled")]
    Cancelled,

    /// The queue holds as many requests as it was made for.
    #[error("the queue is full; collect a completion first, or configure a deeper queue")]
    QueueFull,

    /// The wait could never end, because no request is outstanding.
    #[error("nothing is posted, so no completion can arrive; post a request first")]
    NothingPosted,

    /// The peer disconnected, or its process ended.
    #[error("the peer disconnected")]
    Disconnected,

    /// This side ended the connection.
    #[error("this side closed the connection")]
    Closed,

    /// The peer's device stopped answering [keepalive](crate::Config::keepalive) probes.
    #[error("the peer has been silent for {0:?}; its host or the network is down")]
    PeerSilent(Duration),

    /// Nothing listens at the address.
    #[error(
        "nothing listens at {address} ({provider} provider); start the server, or check the port"
    )]
    Refused {
        /// The provider that tried.
        provider: Provider,
        /// Where it tried.
        address: SocketAddr,
    },

    /// The listener turned the request down.
    #[error("{address} rejected the connection ({provider} provider){}", Reason(.data))]
    Rejected {
        /// The provider that tried.
        provider: Provider,
        /// Where it tried.
        address: SocketAddr,
        /// The listener's private data. InfiniBand and RoCE pad it with zeros.
        data: Bytes,
    },

    /// There is no way to the address, or no answer from it within the connect timeout.
    #[error("cannot reach {address} ({provider} provider): {reason}")]
    Unreachable {
        /// The provider that tried.
        provider: Provider,
        /// Where it tried.
        address: SocketAddr,
        /// What was seen instead of an answer.
        reason: Arc<str>,
    },

    /// No RDMA device can serve the request. The text gives the cause and the remedy.
    #[error("{0}")]
    NoDevice(Arc<str>),

    /// librdmacm or libibverbs cannot be loaded. The text is the loader's.
    #[error(
        "cannot load the RDMA libraries ({0}); install rdma-core (on Debian: librdmacm1 and \
         ibverbs-providers), or set RDMA_CM_PROVIDER=soft to run over TCP"
    )]
    NoLibrary(Arc<str>),

    /// The device failed or was removed, or it reported an error that no completion carries.
    #[error("the RDMA device ended the connection: {0}")]
    Device(Arc<str>),

    /// The device lacks the named feature. [`Capabilities`](crate::Capabilities) tells in advance.
    #[error("this device does not support {0}")]
    Unsupported(&'static str),

    /// An argument or setting cannot be used. Nothing was changed.
    #[error("{0}")]
    InvalidInput(Arc<str>),

    /// A size or count is past its limit. Nothing was changed.
    #[error("{what} is {size}, but the limit is {limit}")]
    TooLarge {
        /// What was measured, such as "the length of the private data".
        what: &'static str,
        /// What was asked for.
        size: u64,
        /// The most that is allowed.
        limit: u64,
    },

    /// Registering memory would pass the process's limit on locked memory.
    #[error(
        "cannot pin {bytes} more bytes under the memlock limit of {limit} bytes; raise it with \
         `ulimit -l`, or LimitMEMLOCK= for a systemd service"
    )]
    MemoryLock {
        /// The size of the registration that failed.
        bytes: usize,
        /// `RLIMIT_MEMLOCK`.
        limit: u64,
    },

    /// A message did not fit the receive that was posted for it. This ends the connection.
    #[error(
        "the peer's message is longer than the posted receive of {capacity} bytes; post larger buffers"
    )]
    MessageTooLong {
        /// The size of the receive.
        capacity: usize,
    },

    /// A work request failed. This ends the connection.
    #[error("a {operation} failed: {status}")]
    Failed {
        /// The kind of request, such as "send".
        operation: &'static str,
        /// The device's verdict.
        status: Status,
    },

    /// The peer broke the transport's protocol, or reported that this side did.
    #[error("protocol error: {0}")]
    Protocol(Arc<str>),

    /// The connection's handler panicked, and its [`Dispatcher`](crate::Dispatcher) dropped it.
    #[error("the connection's handler panicked")]
    Panicked,

    /// A call into the operating system or the RDMA libraries failed.
    #[error("cannot {step}: {cause}{}", os_remedy(.cause))]
    Os {
        /// What was tried, such as "create a queue pair".
        step: &'static str,
        /// The system's error.
        cause: Arc<io::Error>,
    },
}

impl Error {
    pub(crate) fn os(step: &'static str, cause: impl Into<io::Error>) -> Self {
        let cause = Arc::new(cause.into());
        Self::Os { step, cause }
    }

    pub(crate) fn invalid(message: impl Into<Arc<str>>) -> Self {
        Self::InvalidInput(message.into())
    }

    /// The nearest [`io::ErrorKind`].
    pub fn kind(&self) -> io::ErrorKind {
        use io::ErrorKind as Kind;
        match self {
            Self::TimedOut { .. } | Self::PeerSilent(_) => Kind::TimedOut,
            Self::QueueFull => Kind::WouldBlock,
            Self::Disconnected => Kind::ConnectionReset,
            Self::Closed => Kind::NotConnected,
            Self::Refused { .. } | Self::Rejected { .. } => Kind::ConnectionRefused,
            Self::Unreachable { .. } => Kind::HostUnreachable,
            Self::NoDevice(_) => Kind::AddrNotAvailable,
            Self::NoLibrary(_) => Kind::NotFound,
            Self::Device(_) | Self::Failed { .. } | Self::Panicked => Kind::ConnectionAborted,
            Self::Unsupported(_) => Kind::Unsupported,
            Self::NothingPosted | Self::InvalidInput(_) | Self::TooLarge { .. } => {
                Kind::InvalidInput
            }
            Self::MemoryLock { .. } => Kind::OutOfMemory,
            Self::MessageTooLong { .. } | Self::Protocol(_) => Kind::InvalidData,
            Self::Os { cause, .. } => cause.kind(),
            // Not `Interrupted`: `read_exact` and its like would retry that for ever.
            Self::Cancelled => Kind::Other,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}

/// Names the step that a system call's error belongs to.
pub(crate) trait During<T> {
    fn during(self, step: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: &'static str) -> Result<T> {
        self.map_err(|cause| Error::os(step, cause))
    }
}

/// Refuses a `size` above `limit`.
#[inline]
pub(crate) fn within(what: &'static str, size: u64, limit: u64) -> Result<()> {
    if size > limit {
        return Err(Error::TooLarge { what, size, limit });
    }
    Ok(())
}

fn os_remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EMFILE) => "; close some connections, or raise `ulimit -n`",
        Some(libc::EADDRINUSE) => "; stop the other listener, or choose another port",
        _ => "",
    }
}

/// A peer's reject data, escaped so that it stays data in a log.
struct Reason<'a>(&'a [u8]);

impl fmt::Display for Reason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.iter().rposition(|&byte| byte != 0) {
            Some(last) => write!(f, ": \"{}\"", self.0[..=last].escape_ascii()),
            None => Ok(()),
        }
    }
}
