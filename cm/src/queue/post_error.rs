//! An error that hands the caller's memory back.

use std::{fmt, io};

use super::Connection;
use crate::Error;
use crate::provider::PostFailure;

/// Why a post failed, together with what was to be posted. `?` turns it into an [`Error`].
///
/// ```
#[doc = connected!()]
/// let foreign = server.alloc(64)?;
/// let failure = client.post_recv(foreign).unwrap_err();
/// assert!(matches!(failure.error, rdma_cm::Error::InvalidInput(_)));
/// server.post_recv(failure.buffer.unwrap())?;
/// # Ok::<(), rdma_cm::Error>(())
/// ```
pub struct PostError<B> {
    /// The cause.
    pub error: Error,
    /// The memory, unchanged. It is `None` only if the device took the request before it failed;
    /// the connection has then ended, and frees the memory when it is safe.
    pub buffer: Option<B>,
}

impl<B> PostError<B> {
    #[cold]
    pub(crate) fn new(error: Error, buffer: B) -> Self {
        Self {
            error,
            buffer: Some(buffer),
        }
    }

    /// Hands `memory` back unless the device has it. Then `keep` gets it, and the connection ends.
    #[cold]
    #[expect(clippy::boxed_local, reason = "unboxing belongs off the data path")]
    pub(super) fn of(
        failure: Box<PostFailure>,
        memory: B,
        connection: &Connection,
        keep: impl FnOnce(B),
    ) -> Self {
        if !failure.queued {
            return Self::new(failure.error, memory);
        }
        keep(memory);
        let unexplained = connection.end_after_failed_call(failure.error);
        Self {
            error: unexplained.unwrap_or_else(|| connection.final_error()),
            buffer: None,
        }
    }

    pub(crate) fn map<C>(self, convert: impl FnOnce(B) -> Option<C>) -> PostError<C> {
        PostError {
            error: self.error,
            buffer: self.buffer.and_then(convert),
        }
    }
}

impl<B> From<PostError<B>> for Error {
    fn from(failure: PostError<B>) -> Self {
        failure.error
    }
}

impl<B> From<PostError<B>> for io::Error {
    fn from(failure: PostError<B>) -> Self {
        failure.error.into()
    }
}

impl<B> fmt::Debug for PostError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> fmt::Display for PostError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for PostError<B> {}
