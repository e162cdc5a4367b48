//! Stopping a wait from another thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::os::{Process, Signal, lock};
use crate::{Error, Result};

/// Makes waits return [`Error::Cancelled`], from any thread.
///
/// It stays set until [`reset`](Self::reset), so a wait that starts later stops too. Nothing is
/// lost: completions stay queued, and the connection still works. Calls that never block ignore
/// it. Clones share one flag, and one canceller can serve many listeners and connections. No
/// method here blocks.
///
/// ```
/// use rdma_cm::{Canceller, Config, Error, Listener};
///
/// let canceller = Canceller::new()?;
/// let config = Config::default().canceller(&canceller);
/// # let config = config.provider(rdma_cm::Provider::Soft);
/// let listener = Listener::bind("127.0.0.1:0", &config)?;
/// std::thread::spawn(move || canceller.cancel());
/// assert!(matches!(listener.get_request(), Err(Error::Cancelled)));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Canceller(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    cancelled: AtomicBool,
    signal: Signal,
    process: Process,
    /// Keeps the flag and the signal in step when a cancel races a reset.
    changing: Mutex<()>,
}

impl Canceller {
    /// Makes one that is not set.
    ///
    /// # Errors
    ///
    /// [`Error::Os`] if the process has run out of descriptors.
    pub fn new() -> Result<Self> {
        let (cancelled, changing) = Default::default();
        Ok(Self(Arc::new(Inner {
            cancelled,
            signal: Signal::new()?,
            changing,
            process: Process::current(),
        })))
    }

    /// Stops present and future waits.
    pub fn cancel(&self) {
        self.set(true, Signal::raise);
    }

    /// Lets waits block again. A waiter that had not yet woken may sleep on.
    pub fn reset(&self) {
        self.set(false, Signal::clear);
    }

    fn set(&self, cancelled: bool, tell: fn(&Signal)) {
        // A forked child shares the signal with its parent, but not the flag.
        if !self.0.process.is_current() {
            return self.0.cancelled.store(cancelled, Ordering::Release);
        }
        let _changing = lock(&self.0.changing);
        if self.0.cancelled.swap(cancelled, Ordering::AcqRel) != cancelled {
            tell(&self.0.signal);
        }
    }

    /// Whether it is set.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn check(canceller: Option<&Self>) -> Result<()> {
        match canceller.is_some_and(Self::is_cancelled) {
            true => Err(Error::Cancelled),
            false => Ok(()),
        }
    }
}

/// The descriptor is readable while the canceller is set. Watch it, but do not read it.
impl AsFd for Canceller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.signal.as_fd()
    }
}
