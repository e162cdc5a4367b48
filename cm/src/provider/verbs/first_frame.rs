//! Keeps siw from overlooking a connection's first frame.
//!
//! siw sends its MPA reply, and only then starts to watch the socket. A frame that lands in
//! between stays unread until another follows, which for a request and its answer is never.
//! Either end may be a C program, so each side guards against this on its own. Both use Reads
//! and Writes of no bytes, which the peer's device handles unseen by its application.
//!
//! Such a Read is a last resort: if it finds siw transmitting, siw answers it with the bytes of
//! its previous request, which ends the connection.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::channel::Channel;
use super::queue_pair::QueuePair;
use super::tcp;
use crate::error::{During, Error, Result};
use crate::os::Errand;
use crate::provider::{Operation, Queue, Status, WorkCompletion};

const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A responder that is quicker than this is sent no second frame.
const PATIENCE: Duration = Duration::from_millis(1);
/// A frame counts as overlooked once it has stayed unread for this many times `PATIENCE`.
const LOOKS: usize = 20;

/// For a responder, just after its accept: if a frame was overlooked, draws a second one.
///
/// Bytes can also be unread for a moment while siw takes them, and an initiator with a
/// [`FirstFrame`] soon sends a second frame by itself. So a thread watches them for a while.
///
/// The result must be dropped before the queue pair is closed.
pub(super) fn as_responder(
    queues: &Arc<QueuePair>,
    local: SocketAddr,
    peer: SocketAddr,
) -> Option<Errand> {
    let has_unread = move || tcp::inspect(local, peer).is_some_and(|ours| ours.unread > 0);
    let queues = has_unread().then(|| queues.clone())?;
    let errand = Errand::start("rdma-cm-nudge", move |stop| {
        if (0..LOOKS).all(|_| stop.pause(PATIENCE) && has_unread()) {
            log::debug!("siw has not read the first frame from {peer}");
            // It is unsignalled, so the layer above sees at most one more flushed request. It
            // fails only if the connection has ended, and an event reports that.
            queues.post_empty(Operation::EMPTY_READ, false).ok();
        }
    });
    let warn = |error: &_| log::warn!("siw may overlook the first frame from {peer}: {error}");
    errand.inspect_err(warn).ok()
}

/// For an initiator: a frame that the responder must take before anything else is posted.
pub(super) struct FirstFrame {
    proof: Proof,
    posted: bool,
    pause: Duration,
}

/// What will show that the responder has taken it.
enum Proof {
    /// It is on this host, so its socket does.
    Socket {
        local: SocketAddr,
        peer: SocketAddr,
        request_data: usize,
    },
    /// The answer to a Read, which takes one round trip.
    Answer,
}

impl FirstFrame {
    /// `request_data` is the length of the connect's private data.
    pub(super) fn post(
        queues: &QueuePair,
        local: SocketAddr,
        peer: SocketAddr,
        request_data: usize,
    ) -> Result<Self> {
        let proof = match local.ip() == peer.ip() {
            true => Proof::Socket {
                local,
                peer,
                request_data,
            },
            false => Proof::Answer,
        };
        Ok(Self {
            posted: proof.ask(queues)?,
            proof,
            pause: FIRST_PAUSE / 2,
        })
    }

    /// How soon to ask [`is_over`](Self::is_over) again.
    pub(super) fn pause(&self) -> Duration {
        self.pause
    }

    /// Whether it has been taken, or the connection has ended.
    pub(super) fn is_over(&mut self, queues: &QueuePair, channel: &Channel) -> Result<bool> {
        if let Proof::Socket {
            local,
            peer,
            request_data,
        } = self.proof
            && self.posted
        {
            match tcp::inspect(peer, local) {
                Some(theirs) if theirs.has_frame(request_data) && theirs.unread == 0 => {
                    return Ok(true);
                }
                Some(_) => {}
                None => {
                    self.proof = Proof::Answer;
                    self.posted = self.proof.ask(queues)?;
                }
            }
        }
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
                    queues.post_empty(Operation::EMPTY_WRITE, false).ok();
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

impl Proof {
    /// Posts the frame. False if the connection has ended already, which an event reports.
    fn ask(&self, queues: &QueuePair) -> Result<bool> {
        let posted = match self {
            Self::Socket { .. } => queues.post_empty(Operation::EMPTY_WRITE, false),
            Self::Answer => queues.post_empty(Operation::EMPTY_READ, true),
        };
        match posted {
            Ok(()) => Ok(true),
            Err(failure) if matches!(failure.error, Error::Disconnected) => Ok(false),
            Err(failure) => Err(failure.error),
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
