//! The send queue: its state, and its room.

mod copied;
mod markers;
mod posting;
mod reaping;

use std::mem;
use std::sync::Arc;

pub(super) use posting::Request;

use super::keepalive::Keepalive;
use super::ledger::Ledger;
use super::payload::Held;
use super::{CompletionQueue, Connection};
use crate::error::within;
use crate::provider::Queue;
use crate::{Buffer, Error, Result, Route};

/// Slots beyond the user's depth, for a keepalive probe and a flush marker.
pub(crate) const RESERVED_SLOTS: u32 = 2;

/// A posted buffer can be sent from where it is, so only a short one is worth inlining.
const POST_INLINE_BYTES: u64 = 1024;

/// What a request of the user's does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Send,
    Write,
    /// With the number of bytes to read.
    Read(u32),
    Atomic,
}

impl Kind {
    #[inline]
    fn is_outbound(self) -> bool {
        matches!(self, Self::Send | Self::Write)
    }
}

/// A request of the user's, until its completion is collected.
struct Users {
    kind: Kind,
    memory: Held,
}

/// What we reap ourselves when a request retires.
enum Ours {
    /// A signalled message from `send`, of which nothing is kept.
    Inline,
    /// The same, and the last of a run of inline bytes.
    Milestone,
    Copy(Buffer),
    Probe,
    FlushMarker,
    Route(#[expect(dead_code, reason = "only kept alive")] Route),
}

pub(crate) struct SendQueue {
    pub cq: CompletionQueue,
    ledger: Ledger<Users, Ours>,
    /// The longest posted buffer that is inlined.
    inline_posts: u64,
    depth: u64,
    /// The longest request of any kind.
    longest: u64,
    /// Requests below this number fit. It is worked out afresh only when it is reached.
    room_until: u64,
    /// Requests and copied bytes since the last signalled request.
    unsignalled: (u64, usize),
    /// Messages and bytes that `send` has copied and that are in flight.
    copied: (usize, usize),
    spare_copies: Vec<Buffer>,
    /// The bytes that `send` has inlined since the last milestone, and the milestones in flight.
    inlined: usize,
    milestones: usize,
    probe: Option<u64>,
    flush_marker: Option<u64>,
    /// How far the queue had got when it last turned a call away.
    stalled_at: Option<u64>,
    keepalive: Keepalive,
}

impl SendQueue {
    pub fn new(connection: Arc<Connection>, depth: u32) -> Self {
        Self {
            longest: connection.limits.message_size.into(),
            inline_posts: POST_INLINE_BYTES.min(connection.limits.inline_size.into()),
            cq: CompletionQueue::new(connection, Queue::Send),
            ledger: Ledger::default(),
            depth: depth.into(),
            room_until: 0,
            unsignalled: (0, 0),
            copied: (0, 0),
            spare_copies: Vec::new(),
            inlined: 0,
            milestones: 0,
            probe: None,
            flush_marker: None,
            stalled_at: None,
            keepalive: Keepalive::default(),
        }
    }

    /// Whether a wait could ever end with a completion.
    #[inline]
    pub fn expects_any(&self) -> bool {
        self.ledger.owed() > self.ledger.collectable()
    }

    #[inline]
    pub fn in_flight(&self) -> u64 {
        self.ledger.posted() - self.ledger.retired()
    }

    /// How many more requests fit, without looking at the device.
    #[inline]
    fn room(&self) -> u64 {
        let reserved = u64::from(self.probe.is_some()) + u64::from(self.flush_marker.is_some());
        self.depth - (self.in_flight() - reserved) - self.ledger.collectable()
    }

    /// Checks that there is room for a request of `length` bytes.
    #[inline(always)]
    fn admit(&mut self, length: u64) -> Result<()> {
        if length > self.longest || self.ledger.posted() >= self.room_until {
            return self.recount(length);
        }
        Ok(())
    }

    #[cold]
    fn recount(&mut self, length: u64) -> Result<()> {
        within("the message's length", length, self.longest)?;
        if self.room() == 0 {
            self.make_room(|queue| queue.room() > 0)?;
        }
        self.room_until = self.ledger.posted() + self.room();
        Ok(())
    }

    /// Fails if the connection has ended. The completions that are left may tell why.
    #[inline]
    fn check_open(&mut self) -> Result<()> {
        match self.cq.is_open() {
            true => Ok(()),
            false => self.make_room(|_| true),
        }
    }

    #[inline(never)]
    fn make_room(&mut self, enough: impl Fn(&Self) -> bool) -> Result<()> {
        let had_completion = self.has_completion();
        self.harvest();
        if !had_completion && self.has_completion() {
            // A post may come between `prepare_to_wait` and the sleep.
            self.cq.connection.link().raise_event(Queue::Send);
        }
        if !self.cq.is_open() {
            return Err(self.final_error());
        }
        if !enough(self) {
            self.stalled_at = Some(self.ledger.retired());
            return Err(Error::QueueFull);
        }
        Ok(())
    }

    /// Whether waiting can make room, as opposed to the user collecting completions.
    pub fn will_make_room(&self) -> bool {
        self.room() > 0 || self.depth > self.ledger.owed()
    }

    #[cold]
    pub fn final_error(&self) -> Error {
        self.cq.final_error()
    }
}

impl Drop for SendQueue {
    fn drop(&mut self) {
        self.cq
            .connection
            .free_after_link(mem::take(&mut self.ledger));
    }
}
