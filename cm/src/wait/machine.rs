//! The one wait state machine: poll, arm, poll again, sleep.
//!
//! An arm asks for an event at the *next* completion, so one that arrived just before the arm
//! raises nothing. Hence the machine sleeps only after an empty poll that followed the arm.
//!
//! Each arm can queue an event, and events pile up if a waiter arms again without having read
//! the last. Hence only reading the event ends an [`Arm`]: returns, timeouts and cancellation
//! leave it standing.
//!
//! A woken waiter polls first, and reads the event only when it next needs to arm. That keeps a
//! system call off the path from a request to its reply.
//!
//! This file does no I/O, reads no clock and imports nothing, so that a test can check every
//! interleaving of this very code with a model of the device.

/// Where one completion queue's request for an event stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Arm {
    /// There is none, or its event has been read.
    #[default]
    Idle,
    /// It was issued, and no event has been seen.
    Issued,
    /// An event seems to be queued, and has not been read.
    Fired,
}

/// Up to two completion queues.
pub(crate) type Set<Queue> = [Option<Queue>; 2];

/// The queues that one call waits for, and the world around them.
pub(crate) trait Wait {
    type Queue: Copy;
    type Error;

    fn awaited(&self) -> Set<Self::Queue>;
    fn state(&mut self, queue: Self::Queue) -> &mut Arm;

    /// Polls the awaited queues, keeps what it finds, and says whether the wait is over.
    fn poll(&mut self) -> Result<bool, Self::Error>;

    /// Whether to poll again rather than head for sleep.
    fn spin(&mut self) -> bool;

    fn arm(&mut self, queue: Self::Queue) -> Result<(), Self::Error>;

    /// Sleeps until anything happens, and names the queues that may have an event. The deadline
    /// and the canceller are errors.
    fn sleep(&mut self) -> Result<Set<Self::Queue>, Self::Error>;

    /// As `sleep`, but returns at once.
    fn glance(&mut self) -> Result<Set<Self::Queue>, Self::Error>;

    fn read_event(&mut self, queue: Self::Queue) -> Result<bool, Self::Error>;
    fn ack_event(&mut self, queue: Self::Queue);
}

/// Blocks until a poll succeeds.
pub(crate) fn block<W: Wait>(wait: &mut W) -> Result<(), W::Error> {
    while !poll_and_arm(wait)? {
        let signalled = wait.sleep()?;
        note_events(wait, signalled);
    }
    Ok(())
}

/// The same steps for a caller that sleeps elsewhere. True if it is safe to sleep.
pub(crate) fn prepare<W: Wait>(wait: &mut W) -> Result<bool, W::Error> {
    let signalled = wait.glance()?;
    note_events(wait, signalled);
    Ok(!poll_and_arm(wait)?)
}

/// True if a poll succeeded; false after an empty poll with every awaited queue armed.
fn poll_and_arm<W: Wait>(wait: &mut W) -> Result<bool, W::Error> {
    loop {
        if wait.poll()? {
            return Ok(true);
        }
        if wait.spin() {
            continue;
        }
        let mut poll_again = false;
        for queue in wait.awaited().into_iter().flatten() {
            poll_again |= arm_unless_armed(wait, queue)?;
        }
        if !poll_again {
            return Ok(false);
        }
    }
}

/// An event may have had no completion behind it, or be one that nobody asked for. Either way it
/// is read, acknowledged and followed by a new arm.
fn arm_unless_armed<W: Wait>(wait: &mut W, queue: W::Queue) -> Result<bool, W::Error> {
    if *wait.state(queue) == Arm::Fired && wait.read_event(queue)? {
        wait.ack_event(queue);
        *wait.state(queue) = Arm::Idle;
    }
    let idle = *wait.state(queue) == Arm::Idle;
    if idle {
        wait.arm(queue)?;
    }
    *wait.state(queue) = Arm::Issued;
    Ok(idle)
}

fn note_events<W: Wait>(wait: &mut W, signalled: Set<W::Queue>) {
    for queue in signalled.into_iter().flatten() {
        // An event on an idle queue waits until the queue has been armed, and slept on.
        if *wait.state(queue) == Arm::Issued {
            *wait.state(queue) = Arm::Fired;
        }
    }
}
