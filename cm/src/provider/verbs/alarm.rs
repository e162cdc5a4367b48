//! News for a link that comes through no channel of its own.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;

use crate::error::{Error, Result};
use crate::os::Signal;

/// A descriptor that wakes a link's sleepers, and the first reason that the link has to end.
pub(super) struct Alarm {
    signal: Signal,
    cause: OnceLock<Error>,
}

impl Alarm {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            signal: Signal::new()?,
            cause: OnceLock::new(),
        })
    }

    /// Ends the link. The descriptor stays readable.
    pub(super) fn raise(&self, cause: Error) {
        self.cause.get_or_init(|| cause);
        self.signal.raise();
    }

    pub(super) fn cause(&self) -> Option<Error> {
        self.cause.get().cloned()
    }

    /// Makes the descriptor readable until [`settle`](Self::settle), without ending the link.
    pub(super) fn nudge(&self) {
        self.signal.raise();
    }

    pub(super) fn settle(&self) {
        self.signal.clear();
        if self.cause.get().is_some() {
            self.signal.raise();
        }
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }
}
