//! The send queue: its state, its room, and posting the user's requests.

mod copied;
mod markers;
mod reaping;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::CompletionQueue;
use super::keepalive::Keepalive;
use super::ledger::Ledger;
use super::payload::{Held, Sealed};
use crate::connection::Connection;
use crate::error::within;
use crate::provider::{Operation, PostFailure, Queue, Segment, SendRequest};
use crate::{Buffer, Error, PostError, Result, Route, SendCompletion, WorkId};

/// Slots beyond the user's depth, for a keepalive probe and a flush marker.
pub(crate) const RESERVED_SLOTS: u32 = 2;

/// A posted buffer can be sent from where it is, so only a short one is worth inlining.
const POST_INLINE_BYTES: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Send,
    Write,
    /// With the number of bytes to read.
    Read(u32),
    Atomic,
    /// From `send`: we reap it, and the caller sees no completion.
    Copied,
    /// As `Copied`, and the last of a run of inline bytes.
    Milestone,
    Probe,
    FlushMarker,
}

/// What the device may use until a request retires.
pub(super) struct Slot {
    kind: Kind,
    memory: Held,
    _route: Option<Route>,
}

/// A request of the user's, apart from its memory.
pub(super) struct Request<'a> {
    pub kind: Kind,
    pub operation: Operation<'a>,
    pub solicited: bool,
    pub route: Option<&'a Route>,
}

pub(crate) struct SendQueue {
    pub cq: CompletionQueue,
    ledger: Ledger<Slot>,
    /// Completions that the user has yet to collect.
    ready: VecDeque<SendCompletion>,
    /// The user's requests in flight that will end up in `ready`.
    promised: usize,
    depth: u64,
    /// At least this many more requests fit. It is counted afresh only when it runs out.
    credit: u64,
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
            cq: CompletionQueue::new(connection, Queue::Send),
            ledger: Ledger::default(),
            ready: VecDeque::new(),
            promised: 0,
            depth: depth.into(),
            credit: 0,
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
        self.promised > 0
    }

    #[inline]
    pub fn in_flight(&self) -> u64 {
        self.ledger.posted() - self.ledger.retired()
    }

    /// How many more requests fit, without looking at the device.
    #[inline]
    fn room(&self) -> u64 {
        let reserved = u64::from(self.probe.is_some()) + u64::from(self.flush_marker.is_some());
        self.depth - (self.in_flight() - reserved) - self.ready.len() as u64
    }

    /// Checks that the connection is up, and that a request of `length` bytes can go.
    #[inline(always)]
    fn admit(&mut self, length: u64) -> Result<()> {
        let fits = length <= self.cq.connection.limits.message_size.into();
        if fits && self.credit > 0 && self.is_open() {
            return Ok(());
        }
        self.recount(length)
    }

    #[cold]
    fn recount(&mut self, length: u64) -> Result<()> {
        within(
            "the message's length",
            length,
            self.cq.connection.limits.message_size.into(),
        )?;
        if self.room() == 0 || !self.is_open() {
            self.make_room(|queue| queue.room() > 0)?;
        }
        self.credit = self.room();
        Ok(())
    }

    #[inline]
    fn is_open(&self) -> bool {
        !self.cq.is_finished() && self.cq.connection.is_live()
    }

    #[inline(never)]
    fn make_room(&mut self, enough: impl Fn(&Self) -> bool) -> Result<()> {
        let had_completion = self.has_completion();
        self.harvest();
        if !had_completion && self.has_completion() {
            // A post may come between `prepare_to_wait` and the sleep.
            self.cq.connection.link().raise_event(Queue::Send);
        }
        if !self.is_open() {
            return Err(self.final_error());
        }
        if !enough(self) {
            self.stalled_at = Some(self.ledger.retired());
            return Err(Error::QueueFull);
        }
        Ok(())
    }

    /// Posts one of the user's requests, whose bytes are `payload`'s.
    #[inline]
    pub(super) fn post<P: Sealed>(
        &mut self,
        payload: P,
        request: Request<'_>,
    ) -> Result<WorkId, PostError<P>> {
        let connection = &self.cq.connection;
        match payload.segments(&connection.domain, connection.segments) {
            Ok((segments, length)) => {
                self.post_held(payload, P::hold, segments.as_ref(), length, request)
            }
            Err(error) => Err(PostError::new(error, payload)),
        }
    }

    /// `segments` must lie in `memory`, in a part that does not move with it.
    #[inline]
    pub(super) fn post_held<M>(
        &mut self,
        memory: M,
        hold: impl FnOnce(M) -> Held,
        segments: &[Segment],
        length: u64,
        request: Request<'_>,
    ) -> Result<WorkId, PostError<M>> {
        if let Err(error) = self.admit(length) {
            return Err(PostError::new(error, memory));
        }
        let Request {
            kind,
            operation,
            solicited,
            route,
        } = request;
        let id = self.ledger.posted();
        let outbound = matches!(kind, Kind::Send | Kind::Write);
        let inline =
            outbound && length <= POST_INLINE_BYTES && self.cq.connection.can_inline(length);
        let request = SendRequest {
            id,
            operation,
            segments,
            signalled: true,
            inline,
            solicited,
        };
        // SAFETY: `admit` found room, and the ledger keeps the memory and the route.
        let outcome = unsafe { self.cq.connection.link().post_send(&request) };
        if let Err(PostFailure {
            error,
            queued: false,
        }) = outcome
        {
            return Err(PostError::new(error, memory));
        }
        self.promised += 1;
        self.record(
            true,
            length,
            Some(Slot {
                kind,
                memory: hold(memory),
                _route: route.cloned(),
            }),
        );
        self.settle(outcome)
            .map(|()| WorkId(id))
            .map_err(|error| PostError {
                error,
                buffer: None,
            })
    }

    #[inline(always)]
    fn record(&mut self, signalled: bool, length: u64, slot: Option<Slot>) {
        self.ledger.record(signalled, slot);
        self.credit -= 1;
        self.unsignalled = if signalled {
            (0, 0)
        } else {
            (self.unsignalled.0 + 1, self.unsignalled.1)
        };
        self.cq.stats.messages += 1;
        self.cq.stats.bytes += length;
    }

    #[inline]
    fn settle(&self, outcome: Result<(), PostFailure>) -> Result<()> {
        outcome.map_err(|failure| self.cq.connection.end_after_failed_post(failure.error))
    }

    /// Whether waiting can make room, as opposed to the user collecting completions.
    pub fn will_make_room(&self) -> bool {
        self.room() > 0 || self.depth > (self.promised + self.ready.len()) as u64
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
