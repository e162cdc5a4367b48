//! What a dispatcher runs, and what it says during a turn.

use std::cell::Cell;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::Handle;
use super::scheduler::Reasons;
use crate::{Device, Error, Provider, Result};

const STEPS_PER_TURN: u32 = 32;
/// This many empty polls cost about as much as one sleep.
const EMPTY_TURNS: u32 = 64;
const TIME_PER_TURN: Duration = Duration::from_millis(2);

/// Anything with a descriptor to sleep on. For an [`Endpoint`](crate::Endpoint), a
/// [`Handler`](super::Handler) is easier.
///
/// ```
/// use std::os::fd::{AsFd, BorrowedFd};
/// use std::sync::mpsc::{Sender, channel};
/// use rdma_cm::dispatcher::{Next, Source, Turn};
/// use rdma_cm::{Canceller, Dispatcher, Result};
///
/// /// Reports once that a canceller has been set.
/// struct Watcher(Canceller, Sender<()>);
///
/// impl Source for Watcher {
///     fn as_fd(&self) -> Result<BorrowedFd<'_>> {
///         Ok(self.0.as_fd())
///     }
///
///     fn turn(&mut self, turn: &Turn) -> Next {
///         if self.0.is_cancelled() {
///             let _ = self.1.send(());
///         } else if !turn.is_removed() && !turn.is_shutting_down() {
///             return Next::Sleep;
///         }
///         Next::Close
///     }
/// }
///
/// # fn main() -> Result<()> {
/// let (dispatcher, canceller, (tell, hear)) = (Dispatcher::new(1)?, Canceller::new()?, channel());
/// dispatcher.registry().add_source(Watcher(canceller.clone(), tell))?;
/// canceller.cancel();
/// hear.recv().unwrap();
/// # Ok(()) }
/// ```
pub trait Source: Send + 'static {
    /// The descriptor, which must stay the same until [`close`](Self::close). It is watched for
    /// reading, by edge.
    ///
    /// # Errors
    ///
    /// An error keeps the source from being added.
    fn as_fd(&self) -> Result<BorrowedFd<'_>>;

    /// Does some work without blocking. The first turn comes unasked, and any turn may turn out to
    /// have nothing to do.
    fn turn(&mut self, turn: &Turn<'_>) -> Next;

    /// Runs exactly once, after the last turn. Neither it nor the drop that follows should block.
    fn close(&mut self, exit: Exit) {
        let _ = exit;
    }
}

/// What a source wants after its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Next {
    /// A turn when there is news. Say this only once `prepare_to_wait` or its like allows a sleep.
    Sleep,
    /// Another turn, after the sources that are waiting.
    Yield,
    /// To be closed.
    Close,
}

/// Why a source is being closed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Exit {
    /// It asked with [`Next::Close`].
    Finished,
    /// It was cut off, with [`Error::Panicked`] if its turn panicked, [`Error::Closed`] if a
    /// shutdown's grace ran out, or the error that kept it from being added.
    Aborted(Error),
}

/// One turn of a source or a handler.
#[derive(Debug)]
pub struct Turn<'a> {
    handle: &'a Handle,
    reasons: Cell<Reasons>,
    steps: Cell<u32>,
    start: Duration,
    /// How many turns in a row have come to no step.
    empty_turns: u32,
    /// It has been told to keep polling.
    polls_on: Cell<bool>,
}

impl<'a> Turn<'a> {
    pub(super) fn new(handle: &'a Handle, reasons: Reasons, empty_turns: u32) -> Self {
        Self {
            handle,
            reasons: Cell::new(reasons),
            steps: Cell::new(0),
            start: coarse_clock(),
            empty_turns,
            polls_on: Cell::new(false),
        }
    }

    /// How many turns in a row have come to no step, this one included.
    pub(super) fn empty_turns(&self) -> u32 {
        match self.steps.get() {
            0 => self.empty_turns.saturating_add(1),
            _ => 0,
        }
    }

    /// Whether it polled in vain. A source may also work, and yield, without counting steps.
    pub(super) fn only_polled(&self) -> bool {
        self.polls_on.get() && self.steps.get() == 0
    }

    /// This source's handle. Clone it to wake the source from elsewhere.
    pub fn handle(&self) -> &'a Handle {
        self.handle
    }

    /// As [`Handle::remove`], but it shows in this very turn: a handler gets no further message.
    pub fn remove(&self) {
        self.reasons.set(self.reasons.get() | Reasons::REMOVED);
        self.handle.remove();
    }

    /// Whether [`Handle::wake`] was called, or its time came, since the last turn began.
    pub fn is_woken(&self) -> bool {
        self.reasons.get().contains(Reasons::WOKEN)
    }

    /// Whether it has been removed, and so should work towards [`Next::Close`].
    pub fn is_removed(&self) -> bool {
        self.reasons.get().contains(Reasons::REMOVED)
    }

    /// Whether the dispatcher is shutting down, and will abort the source when the grace ends.
    pub fn is_shutting_down(&self) -> bool {
        self.reasons.get().contains(Reasons::SHUTDOWN)
    }

    /// Whether a source on `device` with nothing to do should [yield](Next::Yield) instead of
    /// preparing to sleep. That is so for a few turns after it last [had work](Self::spend), if
    /// many others are busy too: more is likely to come, and polling saves an arm, an event and a
    /// wake-up.
    pub fn keeps_polling(&self, device: &Device) -> bool {
        let is_worth_it = |empty_turns| match device.provider() {
            // There a poll is a system call, and there is nothing to arm.
            Provider::Soft => empty_turns == 0,
            _ => empty_turns <= EMPTY_TURNS,
        };
        let is_crowded = self.reasons.get().contains(Reasons::CROWDED);
        (self.polls_on).set(is_crowded && is_worth_it(self.empty_turns()));
        self.polls_on.get()
    }

    /// Counts one step of work, such as a message, and says whether it is time to
    /// [yield](Next::Yield).
    pub fn spend(&self) -> bool {
        self.steps.set(self.steps.get().saturating_add(1));
        self.steps.get() >= STEPS_PER_TURN || coarse_clock() >= self.start + TIME_PER_TURN
    }
}

/// It moves only with the kernel's tick, but reading it is never a system call.
fn coarse_clock() -> Duration {
    Duration::try_from(clock_gettime(ClockId::MonotonicCoarse)).unwrap_or_default()
}
