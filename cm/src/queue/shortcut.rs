//! The short way to a verbs device.

use std::sync::Arc;

use crate::os::{Process, ProcessFlag};
use crate::provider::verbs::QueuePair;

/// A link's queue pair, for as long as nothing needs to be checked on the way to it.
///
/// A post or poll through it is compiled into its caller, down to the driver's function. While it
/// is closed, the same calls go through the link, which is right in any state.
pub(crate) struct Shortcut {
    queue_pair: Option<Arc<QueuePair>>,
    open: ProcessFlag,
}

impl Shortcut {
    pub fn new(queue_pair: Option<Arc<QueuePair>>) -> Self {
        Self {
            queue_pair,
            open: ProcessFlag::default(),
        }
    }

    /// The queue pair, if the connection is up, is this process's, and has no finished queue.
    #[inline(always)]
    pub fn get(&self) -> Option<&QueuePair> {
        /// Tells the compiler which way to lay out straight.
        #[cold]
        #[inline]
        fn closed() {}
        if !self.open.is_set() {
            closed();
            return None;
        }
        // SAFETY: it is opened only if there is one.
        Some(unsafe { self.queue_pair.as_deref().unwrap_unchecked() })
    }

    /// Opens it if `is_clear`, unless it has been closed.
    #[inline]
    pub fn open_if(&self, process: Process, is_clear: impl FnOnce() -> bool) {
        if self.queue_pair.is_some() && is_clear() {
            self.open.set(process);
        }
    }

    /// Closes it for good.
    pub fn close(&self) {
        self.open.clear();
    }
}
