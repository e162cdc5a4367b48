//! The crate's one error type.

use std::io;
use std::sync::Arc;

/// A `Result` whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. It converts to an [`io::Error`].
///
/// ```
/// use rdma_msg::Error;
///
/// fn is_worth_repeating(error: &Error) -> bool {
///     matches!(error, Error::WouldBlock | Error::TimedOut { .. })
/// }
/// assert!(!is_worth_repeating(&Error::CutOff));
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A `try_` call would have had to wait. The connection still works.
    #[error("the call would have to wait; repeat it later")]
    WouldBlock,

    /// A timeout passed. If it was that of a send or a receive, the connection still works.
    #[error("timed out while {step}")]
    TimedOut {
        /// What was under way, such as "waiting for a message".
        step: &'static str,
    },

    /// A [`Canceller`](crate::Canceller) is set. The connection still works.
    #[error("the wait was cancelled")]
    Cancelled,

    /// The message is past this side's or the peer's limit, and was not sent. The connection
    /// still works.
    #[error(
        "the message has {size} bytes, but the connection's limit is {limit}; raise \
         Config::max_message_size on both sides"
    )]
    TooLarge {
        /// The message's length.
        size: usize,
        /// The lower of the two sides' [limits](crate::Config::max_message_size).
        limit: usize,
    },

    /// This side has finished sending. It can still receive.
    #[error("cannot send after finishing; call finish or close only after the last message")]
    Finished,

    /// The peer dropped the connection, or its process ended, without finishing.
    #[error(
        "the peer left without finishing; what it was sending may be cut off (it should call close \
         or finish before it drops the connection)"
    )]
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

    /// For a failure to set up. Later on, the transport's timeouts end the connection, so they
    /// must not look like one of a call.
    pub(crate) fn of_setup(error: rdma_cm::Error) -> Self {
        match error {
            rdma_cm::Error::TimedOut { step } => Self::TimedOut { step },
            other => other.into(),
        }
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

/// Two halves that `reunite` has handed back, since they are of different connections.
#[derive(Debug, thiserror::Error)]
#[error("the halves are of different connections; reunite each with its own")]
pub struct ReuniteError<S, R>(pub S, pub R);
