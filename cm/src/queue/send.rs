//! The send queue: room, signalling, and what becomes of each completion.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::keepalive::{Keepalive, Observation, Verdict};
use super::ledger::Ledger;
use super::payload::{Held, Sealed};
use super::{CompletionQueue, Readiness};
use crate::connection::Connection;
use crate::error::within;
use crate::provider::{Operation, PostFailure, Queue, Remote, Segment, SendRequest};
use crate::{Buffer, Error, PostError, Result, Route, SendCompletion, Status, Transport, WorkId};

/// Slots beyond the user's depth, for a keepalive probe and a flush marker.
pub(crate) const RESERVED_SLOTS: u32 = 2;

/// `send` holds back once it has this much copied and in flight, in at least two messages.
const COPY_BUDGET: usize = 1 << 20;

/// `send` signals once it has copied this much. It must be at most a page: siw sends larger
/// unsignalled payloads from our memory, even after later requests have completed.
const SIGNAL_BYTES: usize = 4096;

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
    /// Requests and copied bytes since the last signalled request.
    unsignalled: (u64, usize),
    /// Messages and bytes that `send` has copied and that are in flight.
    copied: (usize, usize),
    spare_copies: Vec<Buffer>,
    probe: Option<u64>,
    flush_marker: Option<u64>,
    /// How far the queue had got when it last turned a call away.
    stalled_at: Option<u64>,
    keepalive: Keepalive,
    next_keepalive: Option<Instant>,
}

impl SendQueue {
    pub fn new(connection: Arc<Connection>, depth: u32) -> Self {
        Self {
            cq: CompletionQueue::new(connection, Queue::Send),
            ledger: Ledger::default(),
            ready: VecDeque::new(),
            promised: 0,
            depth: depth.into(),
            unsignalled: (0, 0),
            copied: (0, 0),
            spare_copies: Vec::new(),
            probe: None,
            flush_marker: None,
            stalled_at: None,
            keepalive: Keepalive::default(),
            next_keepalive: None,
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

    /// Checks that the connection is up and that `length` bytes can go, and returns the room.
    #[inline]
    fn admit(&mut self, length: u64) -> Result<u64> {
        within(
            "the message's length",
            length,
            self.cq.connection.limits.message_size.into(),
        )?;
        match self.room() {
            room @ 1.. if self.is_open() => Ok(room),
            _ => self
                .make_room(|queue| queue.room() > 0)
                .map(|()| self.room()),
        }
    }

    #[inline]
    fn is_open(&self) -> bool {
        !self.cq.is_finished() && self.cq.connection.is_live()
    }

    #[inline(never)]
    fn make_room(&mut self, enough: impl Fn(&Self) -> bool) -> Result<()> {
        self.harvest();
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

    /// Sends a copy of `bytes`. Only some of these are signalled, but always the one that fills
    /// the queue or the budget, so a sender that must wait has a completion to wait for.
    #[inline]
    pub fn try_send(&mut self, bytes: &[u8]) -> Result<()> {
        let length = bytes.len() as u64;
        let room = self.admit(length)?;
        let copy = match self.cq.connection.can_inline(length) {
            true => None,
            false => Some(self.copy(bytes)?),
        };
        let connection = &*self.cq.connection;
        let (segment, copied) = match &copy {
            Some(copy) => (copy.segment(bytes.len()), copy.capacity()),
            None => (
                Segment {
                    address: bytes.as_ptr().expose_provenance() as u64,
                    length: length as u32,
                    key: 0,
                },
                0,
            ),
        };
        let operation = connection.send_operation(None, None)?;
        // A datagram endpoint has no marker to flush with.
        let signalled = room == 1
            || self.unsignalled.0 >= self.depth / 2
            || self.unsignalled.1 + copied >= SIGNAL_BYTES
            || connection.datagram;
        let (id, segments, inline) = (self.ledger.posted(), &[segment], copy.is_none());
        let request = SendRequest {
            id,
            operation,
            segments,
            signalled,
            inline,
            solicited: false,
        };
        // SAFETY: `admit` found room. The bytes are inline, or in a copy that the ledger keeps,
        // and the connection keeps its own route.
        let outcome = unsafe { connection.link().post_send(&request) };
        if let Err(PostFailure {
            error,
            queued: false,
        }) = outcome
        {
            return Err(error);
        }
        let memory = match copy {
            Some(copy) => {
                self.copied = (self.copied.0 + 1, self.copied.1 + copied);
                self.unsignalled.1 += copied;
                Some(Held::Buffer(copy))
            }
            None => signalled.then_some(Held::Nothing),
        };
        self.record(
            signalled,
            length,
            memory.map(|memory| Slot {
                kind: Kind::Copied,
                memory,
                _route: None,
            }),
        );
        self.settle(outcome)
    }

    fn copy(&mut self, bytes: &[u8]) -> Result<Buffer> {
        let within_budget = |queue: &Self| queue.copied.0 < 2 || queue.copied.1 < COPY_BUDGET;
        // Reaping first keeps a ping-pong in one warm buffer.
        if self.spare_copies.is_empty() && self.copied.1 > self.unsignalled.1
            || !within_budget(self)
        {
            self.make_room(within_budget)?;
        }
        let fitting = bytes.len()..=(2 * bytes.len()).max(1024);
        let mut copy = match self.spare_copies.pop() {
            Some(spare) if fitting.contains(&spare.capacity()) => spare,
            _ => self.cq.connection.domain.alloc_at_least(bytes.len())?,
        };
        copy.clear();
        copy.extend_from_slice(bytes)?;
        Ok(copy)
    }

    #[inline]
    fn record(&mut self, signalled: bool, length: u64, slot: Option<Slot>) {
        self.ledger.record(signalled, slot);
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

    /// Posts a request of our own, with no bytes, into its reserved slot.
    fn post_marker(&mut self, kind: Kind, operation: Operation<'_>) -> Option<u64> {
        let (id, segments) = (self.ledger.posted(), &[Segment::default()]);
        let request = SendRequest {
            id,
            operation,
            segments,
            signalled: true,
            inline: false,
            solicited: false,
        };
        // SAFETY: it names no memory, and at most one marker of each kind is in flight.
        if let Err(failure) = unsafe { self.cq.connection.link().post_send(&request) } {
            self.cq.connection.end_after_failed_post(failure.error);
            return None;
        }
        self.ledger.record(
            true,
            Some(Slot {
                kind,
                memory: Held::Nothing,
                _route: None,
            }),
        );
        self.unsignalled = (0, 0);
        Some(id)
    }

    /// Whether every request has finished. If not, makes sure that a completion will tell.
    pub fn try_flush(&mut self) -> Result<bool> {
        if self.unsignalled.0 > 0 && self.flush_marker.is_none() && self.is_open() {
            let operation = Operation::Write {
                immediate: None,
                to: Remote::default(),
            };
            self.flush_marker = self.post_marker(Kind::FlushMarker, operation);
        }
        let unfinished = |queue: &Self| queue.in_flight() > u64::from(queue.probe.is_some());
        if unfinished(self) {
            self.harvest();
        }
        if !unfinished(self) {
            return Ok(true);
        }
        if self.cq.is_finished() {
            return Err(self.final_error());
        }
        if self.unsignalled.0 > 0 && self.flush_marker.is_none() && self.is_open() {
            // An older marker has just retired, and does not cover the latest sends.
            return self.try_flush();
        }
        self.stalled_at = Some(self.ledger.retired());
        Ok(false)
    }

    /// Checks on the peer if that is due, and returns when it is due next.
    pub fn keep_alive(&mut self, now: Instant, bound: Duration) -> Instant {
        if let Some(due) = self.next_keepalive.filter(|&due| now < due) {
            return due;
        }
        self.harvest();
        let connection = &self.cq.connection;
        if let Some(can_read) = connection.can_read().filter(|_| self.is_open()) {
            let device_gives_up = connection.domain.device().transport() != Transport::Iwarp;
            let seen = Observation {
                probe: self.probe,
                retired: self.ledger.retired(),
                device_gives_up,
            };
            // A Write is second best: iWARP completes it without hearing from the peer.
            let operation = match can_read {
                true => Operation::Read {
                    from: Remote::default(),
                },
                false => Operation::Write {
                    immediate: None,
                    to: Remote::default(),
                },
            };
            match self.keepalive.judge(seen) {
                Verdict::Probe => self.probe = self.post_marker(Kind::Probe, operation),
                Verdict::Wait => {}
                Verdict::Dead => connection.end(Error::PeerSilent(bound)),
            }
        }
        *self.next_keepalive.insert(now + bound / 2)
    }

    /// Reads the device's completions: reaps our own requests, and keeps the user's in `ready`.
    #[inline]
    pub fn harvest(&mut self) {
        while let Some(completion) = self.cq.peek(self.in_flight() > 0) {
            let (id, status) = (completion.id, completion.status);
            self.cq.advance();
            if status != Status::SUCCESS || !self.ledger.complete(id) {
                return self.fail(id, status);
            }
            while let Some((id, slot)) = self.ledger.retire() {
                self.retire(id, slot);
            }
            if self.cq.is_drained() && self.cq.connection.is_live() {
                return;
            }
        }
    }

    #[inline]
    fn retire(
        &mut self,
        id: u64,
        Slot {
            kind, mut memory, ..
        }: Slot,
    ) {
        match kind {
            Kind::Send | Kind::Write => {}
            Kind::Read(length) => memory = self.finish_read(memory, length),
            Kind::Atomic => memory = self.finish_read(memory, 8),
            Kind::Copied => {
                if let Held::Buffer(copy) = memory {
                    self.copied = (self.copied.0 - 1, self.copied.1 - copy.capacity());
                    self.spare_copies.push(copy);
                }
                return;
            }
            Kind::Probe => return self.probe = None,
            Kind::FlushMarker => return self.flush_marker = None,
        }
        self.promised -= 1;
        if !self.cq.is_finished() {
            self.ready.push_back(SendCompletion {
                id: WorkId(id),
                memory,
                atomic: kind == Kind::Atomic,
            });
        }
    }

    fn finish_read(&mut self, memory: Held, length: u32) -> Held {
        let sink = match memory {
            Held::Buffer(buffer) => Some(buffer),
            Held::Open(mut open) => open.close(),
            _ => None,
        };
        let Some(mut sink) = sink else {
            self.cq.fail(Error::Device(
                "it could not deregister a Read's buffer".into(),
            ));
            return Held::Nothing;
        };
        sink.filled(length as usize);
        Held::Buffer(sink)
    }

    #[cold]
    fn fail(&mut self, id: u64, status: Status) {
        let kind = self.ledger.get(id).map_or(Kind::Copied, |slot| slot.kind);
        let operation = match kind {
            Kind::Send | Kind::Copied => "send",
            Kind::Write => "write",
            Kind::Read(_) => "read",
            Kind::Atomic => "remote atomic",
            Kind::Probe => "keepalive probe",
            Kind::FlushMarker => "flush",
        };
        match status {
            Status::FLUSHED => self.cq.finish(None),
            Status::SUCCESS => self
                .cq
                .fail(Error::Device("it completed a send that was not due".into())),
            status => self.cq.fail(Error::Failed { operation, status }),
        }
    }

    #[inline]
    fn readiness(&mut self, ready: impl Fn(&Self) -> bool) -> Readiness {
        if !ready(self) {
            self.harvest();
        }
        match (ready(self), self.cq.is_finished()) {
            (true, _) => Readiness::Ready,
            (false, true) => Readiness::Finished,
            (false, false) => Readiness::Empty,
        }
    }

    fn has_moved_on(&self) -> bool {
        self.stalled_at
            .is_some_and(|retired| retired != self.ledger.retired())
    }

    /// Whether a completion has been found, and can be taken.
    #[inline]
    pub fn has_completion(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether it has turned a call away, and not yet reported moving on.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.stalled_at.is_some()
    }

    /// Is there a completion to collect?
    #[inline]
    pub fn poll(&mut self) -> Readiness {
        self.readiness(|queue| !queue.ready.is_empty())
    }

    /// Has the queue moved on since it turned a call away? That is reported once.
    pub fn poll_progress(&mut self) -> Readiness {
        let readiness = self.readiness(Self::has_moved_on);
        self.stalled_at.take_if(|_| readiness == Readiness::Ready);
        readiness
    }

    /// Either of the two.
    pub fn poll_any(&mut self) -> Readiness {
        let readiness = self.readiness(|queue| !queue.ready.is_empty() || queue.has_moved_on());
        self.stalled_at.take_if(|_| readiness == Readiness::Ready);
        readiness
    }

    /// Takes the completion that `poll` has just found.
    #[inline]
    pub fn take(&mut self) -> SendCompletion {
        self.ready.pop_front().expect("`poll` found it")
    }

    /// Takes up to `max` of the completions that have been found, and returns how many.
    pub fn take_many(&mut self, into: &mut Vec<SendCompletion>, max: usize) -> usize {
        let count = max.min(self.ready.len());
        into.extend(self.ready.drain(..count));
        count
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
