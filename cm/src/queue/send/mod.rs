//! The send queue: its state, its room, and posting the user's requests.

mod copied;
mod markers;
mod reaping;

use std::mem;
use std::sync::Arc;

use super::CompletionQueue;
use super::Connection;
use super::keepalive::Keepalive;
use super::ledger::Ledger;
use super::payload::{Held, Sealed};
use crate::error::within;
use crate::provider::{Operation, PostFailure, Posted, Queue, Segment, SendRequest};
use crate::{Buffer, Error, PostError, Result, Route, WorkId};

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

/// As in a [`SendRequest`].
#[derive(Clone, Copy)]
struct Flags {
    signalled: bool,
    inline: bool,
    solicited: bool,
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
    ledger: Ledger<Users, Ours>,
    /// The longest posted buffer that is inlined.
    inline_posts: u64,
    depth: u64,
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

    /// Posts one of the user's requests, whose bytes are `payload`'s.
    #[inline(always)]
    pub(super) fn post<P: Sealed>(
        &mut self,
        payload: P,
        request: Request<'_>,
    ) -> Result<WorkId, PostError<P>> {
        let connection = &self.cq.connection;
        match payload.check(&connection.domain, connection.segments) {
            Ok(()) => {
                let (segments, length) = payload.segments();
                self.post_held(payload, P::hold, segments.as_ref(), length, request)
            }
            Err(error) => Err(PostError::new(error, payload)),
        }
    }

    /// `segments` must lie in `memory`, in a part that does not move with it.
    #[inline(always)]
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
        let flags = Flags {
            signalled: true,
            inline: kind.is_outbound() && length <= self.inline_posts,
            solicited,
        };
        // SAFETY: `admit` found room, and the ledger keeps the memory and the route.
        let outcome = unsafe { self.submit(operation, segments, flags, route) };
        self.settle(
            outcome,
            memory,
            #[inline(always)]
            move |queue, memory| {
                queue.ledger.keep_users(|| Users {
                    kind,
                    memory: hold(memory),
                });
                if let Some(route) = route {
                    queue.ledger.keep_ours(false, Ours::Route(route.clone()));
                }
                queue.record(true, length);
            },
        )?;
        Ok(WorkId(id))
    }

    /// The next request.
    #[inline(always)]
    fn request<'a>(
        &self,
        operation: Operation<'a>,
        segments: &'a [Segment],
        flags: Flags,
    ) -> SendRequest<'a> {
        SendRequest {
            id: self.ledger.posted(),
            operation,
            segments,
            signalled: flags.signalled,
            inline: flags.inline,
            solicited: flags.solicited,
        }
    }

    /// Hands the next request to the device. The caller goes on to `settle`.
    ///
    /// # Safety
    ///
    /// As for [`Link::post_send`](crate::provider::Link::post_send).
    #[inline(always)]
    unsafe fn submit(
        &mut self,
        operation: Operation<'_>,
        segments: &[Segment],
        flags: Flags,
        route: Option<&Route>,
    ) -> Posted {
        // SAFETY: the caller's promise is the same.
        unsafe {
            let request = self.request(operation, segments, flags);
            match self.cq.connection.shortcut.get() {
                Some(queue_pair) if route.is_none() => queue_pair.post_send(&request),
                _ => self.submit_the_long_way(operation, segments, flags, route),
            }
        }
    }

    /// # Safety
    ///
    /// As for `submit`.
    unsafe fn submit_the_long_way(
        &mut self,
        operation: Operation<'_>,
        segments: &[Segment],
        flags: Flags,
        route: Option<&Route>,
    ) -> Posted {
        self.check_open().map_err(PostFailure::refused)?;
        let connection = &self.cq.connection;
        let operation = match operation {
            Operation::Send { immediate } if connection.datagram => {
                let route = connection.route(route).map_err(PostFailure::refused)?;
                Operation::SendTo { immediate, route }
            }
            _ if route.is_some() => {
                let error =
                    Error::invalid("only a datagram takes a route; a connection has one peer");
                return Err(PostFailure::refused(error));
            }
            operation => operation,
        };
        let request = self.request(operation, segments, flags);
        // SAFETY: the caller's promise is the same, and the connection keeps its own route.
        unsafe { connection.long_way().post_send(&request) }
    }

    /// Calls `keep` if the device has `memory`, and otherwise hands that back.
    #[inline(always)]
    fn settle<M>(
        &mut self,
        outcome: Posted,
        memory: M,
        keep: impl FnOnce(&mut Self, M),
    ) -> Result<(), PostError<M>> {
        if let Err(failure) = outcome {
            let connection = self.cq.connection.clone();
            return Err(PostError::of(failure, memory, &connection, |memory| {
                keep(self, memory)
            }));
        }
        keep(self, memory);
        Ok(())
    }

    #[inline(always)]
    fn record(&mut self, signalled: bool, length: u64) {
        self.ledger.count();
        match signalled {
            true => self.unsignalled = (0, 0),
            false => self.unsignalled.0 += 1,
        }
        self.cq.count(length);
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
