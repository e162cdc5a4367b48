//! Keeps siw from overlooking a connection's first frame.
//!
//! siw sends its MPA reply, and only then starts to watch the socket. A frame that lands in
//! between stays unread until another follows, which for a request and its answer is never.
//! Either end may be a C program, so each side guards against this on its own. Both use Reads
//! and Writes of no bytes, which the peer's device handles unseen by its application.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::channel::Channel;
use super::queue_pair::QueuePair;
use super::tcp;
use crate::error::{During, Result};
use crate::provider::{Operation, Queue, Remote, Status, WorkCompletion};

const READ: Operation<'_> = Operation::Read { from: NOWHERE };
const WRITE: Operation<'_> = Operation::Write {
    immediate: None,
    to: NOWHERE,
};
const NOWHERE: Remote = Remote { address: 0, key: 0 };

const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A responder that is quicker than this is sent no second frame.
const PATIENCE: Duration = Duration::from_millis(1);
/// How long a frame must stay unread to count as overlooked.
const STUCK_AFTER: Duration = Duration::from_millis(20);

/// For a responder, just after its accept: if a frame was overlooked, draws a second one.
///
/// The Read is unsignalled, so the layer above sees at most one more flushed request.
pub(super) fn as_responder(queues: &QueuePair, local: SocketAddr, peer: SocketAddr) {
    let unread = || tcp::report(local, peer).map(|report| report.unread);
    // siw cannot take an empty Read while it transmits, so this is only for an initiator that is
    // stuck. Bytes can also be unread for a moment while siw takes them, and an initiator with a
    // `FirstRead` soon sends a second frame by itself.
    let deadline = Instant::now() + STUCK_AFTER;
    let mut found = unread();
    while matches!(found, Ok(1..)) && Instant::now() < deadline {
        thread::sleep(PATIENCE);
        found = unread();
    }
    match found {
        Ok(0) => {}
        Ok(bytes) => {
            log::debug!("siw has not read the first {bytes} bytes from {peer}");
            // This fails only if the connection has ended, and an event reports that.
            queues.post_empty(READ, false).ok();
        }
        Err(error) => log::debug!("cannot inspect the socket to {peer}: {error}"),
    }
}

/// For an initiator: a Read that the responder must answer before anything else is posted.
pub(super) struct FirstRead {
    posted: bool,
    pause: Duration,
}

impl FirstRead {
    pub(super) fn post(queues: &QueuePair) -> Result<Self> {
        let posted = match queues.post_empty(READ, true) {
            Ok(()) => true,
            // The connection has ended already, and an event reports that.
            Err(failure) if failure.error.kind() == ErrorKind::NotConnected => false,
            Err(failure) => return Err(failure.error),
        };
        let pause = FIRST_PAUSE / 2;
        Ok(Self { posted, pause })
    }

    /// How soon to ask [`is_over`](Self::is_over) again.
    pub(super) fn pause(&self) -> Duration {
        self.pause
    }

    /// Whether it has been answered, which takes one round trip, or the connection has ended.
    pub(super) fn is_over(&mut self, queues: &QueuePair, channel: &Channel) -> Result<bool> {
        let mut completion = [WorkCompletion::default()];
        let mut poll_one = || {
            let count = queues.cq(Queue::Send).poll(&mut completion)?;
            Ok((count > 0).then_some(completion[0].status)) as Result<_>
        };
        match poll_one()? {
            Some(Status::SUCCESS) => Ok(true),
            None if self.posted && !has_news(channel)? => {
                self.pause = (self.pause * 2).min(LONGEST_PAUSE);
                if self.pause > PATIENCE {
                    queues.post_empty(WRITE, false).ok();
                }
                Ok(false)
            }
            // The end is reported as usual, but these requests' completions are nobody else's.
            _ => {
                queues.flush().during("flush a queue pair")?;
                while poll_one()?.is_some() {}
                Ok(true)
            }
        }
    }
}

fn has_news(channel: &Channel) -> Result<bool> {
    let mut fds = [PollFd::from_borrowed_fd(channel.as_fd(), PollFlags::IN)];
    match poll(&mut fds, Some(&Timespec::default())) {
        Err(Errno::INTR) => Ok(false),
        ready => Ok(ready.during("look for a connection event")? > 0),
    }
}
