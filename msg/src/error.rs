//! The crate's one error type.

use std::io;
use std::sync::Arc;

/// A `Result` whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. After the first five, the connection still works.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A `try_` call would have had to wait.
    #[error("the call would have to wait")]
    WouldBlock,

    /// The timeout passed.
    #[error("timed out while {step}")]
    TimedOut {
        /// What was under way, such as "waiting for a message".
        step: &'static str,
    },

    /// A [`Canceller`](crate::Canceller) is set.
    #[error("the wait was cancelled")]
    Cancelled,

    /// The message is past this side's or the peer's limit, and was not sent.
    #[error("the message has {size} bytes, but the connection's limit is {limit}")]
    TooLarge {
        /// The message's length.
        size: usize,
        /// The lower of the two sides' [limits](crate::Config::max_message_size).
        limit: usize,
    },

    /// This side has finished sending.
    #[error("cannot send after finishing")]
    Finished,

    /// The peer dropped the connection, or its process ended, without finishing.
    #[error("the peer left without finishing; what it was sending may be cut off")]
    CutOff,

    /// The peer has left, so nothing more reaches it.
    #[error("the peer has left; the last messages may not have reached it")]
    PeerLeft,

    /// The peer broke the protocol, or speaks another one. This ends the connection.
    #[error("rdma-msg protocol error: {0}")]
    Protocol(Arc<str>),

    /// The connection could not be made, or failed. A peer that has gone silent is
    /// [`rdma_cm::Error::PeerSilent`], or on InfiniBand and RoCE [`rdma_cm::Error::Failed`].
    #[error(transparent)]
    Transport(rdma_cm::Error),
}

impl Error {
    #[cold]
    pub(crate) fn protocol(problem: impl Into<Arc<str>>) -> Self {
        Self::Protocol(problem.into())
    }

    #[cold]
    pub(crate) fn os(step: &'static str, cause: impl Into<io::Error>) -> Self {
        let cause = Arc::new(cause.into());
        Self::Transport(rdma_cm::Error::Os { step, cause })
    }

    /// The nearest [`io::ErrorKind`].
    pub fn kind(&self) -> io::ErrorKind {
        use io::ErrorKind as Kind;
        match self {
            Self::WouldBlock => Kind::WouldBlock,
            Self::TimedOut { .. } => Kind::TimedOut,
            // Not `Interrupted`: `read_exact` and its like would retry that for ever.
            Self::Cancelled => Kind::Other,
            Self::TooLarge { .. } => Kind::InvalidInput,
            Self::Finished | Self::PeerLeft => Kind::BrokenPipe,
            Self::CutOff => Kind::ConnectionReset,
            Self::Protocol(_) => Kind::InvalidData,
            Self::Transport(error) => error.kind(),
        }
    }
}

impl From<rdma_cm::Error> for Error {
    fn from(error: rdma_cm::Error) -> Self {
        match error {
            rdma_cm::Error::Cancelled => Self::Cancelled,
            rdma_cm::Error::Disconnected => Self::PeerLeft,
            other => Self::Transport(other),
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}
