//! A value whose descriptor tokio's reactor watches.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::task::{Context, Poll, ready};

use tokio::io::Interest;
use tokio::io::unix::{AsyncFd, AsyncFdReadyGuard};
use tokio::task::coop;

use super::blocking::{DropElsewhere, runtime};
use crate::error::During;
use crate::{Error, Result};

const STEP: &str = "register with the runtime";

/// Joins a value that has a descriptor and a `prepare_to_wait` to the runtime.
///
/// Dropping it drops the value on one of tokio's threads for blocking work.
pub struct Registered<T: Send + 'static> {
    /// A duplicate, since safe code could replace the value and so close the original.
    fd: AsyncFd<OwnedFd>,
    value: DropElsewhere<T>,
}

impl<T: Send + 'static> Registered<T> {
    /// Watches the descriptor that `fd` names. That takes one more descriptor.
    ///
    /// # Errors
    ///
    /// `fd`'s, [`Error::InvalidInput`] outside a runtime, and [`Error::Os`] if the reactor refuses.
    ///
    /// # Panics
    ///
    /// If the runtime has no I/O driver.
    pub fn new<E: From<Error>>(
        value: T,
        fd: impl FnOnce(&T) -> Result<BorrowedFd<'_>, E>,
    ) -> Result<Self, E> {
        let value = DropElsewhere::new(value);
        runtime()?;
        let fd = fd(value.get())?.try_clone_to_owned().during(STEP)?;
        // SAFETY: the descriptor is owned, and nothing else reaches it.
        let fd = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }.during(STEP)?;
        Ok(Self { fd, value })
    }

    /// For a value whose drop never blocks, and should be over when it returns, as for a listener
    /// that frees its port.
    #[must_use]
    pub fn dropped_in_place(mut self) -> Self {
        self.value.may_block = false;
        self
    }

    /// Polls for what `step` makes. `step` must not block, and returns `None` only when it is safe
    /// to sleep on the descriptor. Only the last task to poll is woken.
    ///
    /// A task that always finds something is made to yield now and then, as with tokio's sockets.
    ///
    /// # Errors
    ///
    /// `step`'s, and [`Error::Os`] if the runtime is shutting down.
    pub fn poll_step<R, E: From<Error>>(
        &mut self,
        cx: &mut Context<'_>,
        step: impl FnOnce(&mut T) -> Result<Option<R>, E>,
    ) -> Poll<Result<R, E>> {
        let budget = ready!(coop::poll_proceed(cx));
        // Old edges go before the step and not after, so that one step is enough.
        while let Poll::Ready(edge) = self.fd.poll_read_ready(cx) {
            edge.during("wait in the runtime")?.clear_ready();
        }
        let Some(outcome) = step(self.value.get_mut()).transpose() else {
            return Poll::Pending;
        };
        budget.made_progress();
        Poll::Ready(outcome)
    }

    /// As [`poll_step`](Self::poll_step), as a future that many tasks can wait in at once.
    ///
    /// # Errors
    ///
    /// As `poll_step`.
    pub async fn step_shared<R, E: From<Error>>(
        &self,
        mut step: impl FnMut(&T) -> Result<Option<R>, E>,
    ) -> Result<R, E> {
        coop::consume_budget().await;
        let mut edge: Option<AsyncFdReadyGuard<'_, _>> = None;
        loop {
            if let Some(outcome) = step(self.value.get())? {
                return Ok(outcome);
            }
            // The edge stands until a step finds nothing, since other tasks may have work too.
            if let Some(edge) = &mut edge {
                edge.clear_ready();
            }
            edge = Some(self.fd.readable().await.during("wait in the runtime")?);
        }
    }

    /// Takes the value off the runtime.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: Send + 'static> Deref for Registered<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value.get()
    }
}

impl<T: Send + 'static> DerefMut for Registered<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

impl<T: Send + fmt::Debug + 'static> fmt::Debug for Registered<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.get().fmt(f)
    }
}
