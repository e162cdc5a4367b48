//! Reaching a dispatcher, and one source on it, from any thread.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::handler::Handled;
use super::scheduler::{Key, Reasons};
use super::worker::{Shared, turn_away};
use super::{Handler, Source};
use crate::{Endpoint, Error, Result};

/// Adds to a [`Dispatcher`](super::Dispatcher) while it runs. It does not keep it running.
#[derive(Clone)]
pub struct Registry(Weak<Shared>);

impl Registry {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self(Arc::downgrade(shared))
    }

    /// Hands `endpoint` to `handler`. Never blocks.
    ///
    /// # Errors
    ///
    /// [`Error::Closed`] once the dispatcher is shutting down, or [`Error::Os`] if the process has
    /// run out of descriptors. The connection is then aborted, and the handler's
    /// [`on_close`](Handler::on_close) has run on this thread.
    pub fn add(&self, endpoint: Endpoint, handler: impl Handler) -> Result<Handle> {
        self.add_source(Handled::new(endpoint, handler))
    }

    /// Starts giving `source` turns. Never blocks.
    ///
    /// # Errors
    ///
    /// As [`add`](Self::add). The source's [`close`](Source::close) has then run on this thread.
    pub fn add_source(&self, source: impl Source) -> Result<Handle> {
        match self.shared() {
            Some(shared) => shared.add(Box::new(source), self),
            None => Err(turn_away(Box::new(source), Error::Closed)),
        }
    }

    fn shared(&self) -> Option<Arc<Shared>> {
        self.0.upgrade().filter(|shared| shared.is_ours())
    }
}

/// Wakes or removes one connection or source. No call blocks, and once the source has closed
/// they do nothing. Dropping a handle leaves the source running.
#[derive(Clone)]
pub struct Handle {
    pub(super) registry: Registry,
    pub(super) key: Key,
}

impl Handle {
    /// Has [`Handler::on_wake`] run, or gives a source a [woken](super::Turn::is_woken) turn.
    /// That begins after this call, but one may answer several calls.
    pub fn wake(&self) {
        self.notify(Reasons::WOKEN);
    }

    /// [Wakes](Self::wake) it at `time`, instead of at any time given before.
    pub fn wake_at(&self, time: Instant) {
        if let Some(shared) = self.registry.shared() {
            shared.wake_at(self.key, time);
        }
    }

    /// Ends the connection from its next turn on. Its handler hears no more but
    /// [`on_close`](Handler::on_close), which comes once the last sends have had their
    /// [time](crate::Config::linger). A source is [told](super::Turn::is_removed).
    pub fn remove(&self) {
        self.notify(Reasons::REMOVED);
    }

    /// A way to add to the same dispatcher.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    fn notify(&self, reasons: Reasons) {
        if let Some(shared) = self.registry.shared() {
            shared.change(|scheduler| scheduler.notify(self.key, reasons));
        }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Registry")
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handle({}.{})", self.key.slot, self.key.generation)
    }
}
