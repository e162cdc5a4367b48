//! Posting, polling, and moving the bytes.

use std::cell::Cell;
use std::io::ErrorKind;
use std::sync::Once;

use super::{Actor, Connection, Phase};
use crate::provider::soft::memory::Sink;
use crate::provider::soft::protocol::{Request, Stop};
use crate::provider::soft::socket::Stream;
use crate::provider::{Queue, SendRequest, WorkCompletion};

/// The most bytes that one call moves in each direction, so that it returns and frees the lock.
pub(super) const BUDGET: usize = 2 << 20;

/// Lends this thread's buffer for reads, so that no connection needs one of its own.
#[inline]
pub(super) fn with_staging<T>(borrower: impl FnOnce(&mut [u8]) -> T) -> T {
    // A message of 64 KiB and its framing take one read.
    const STAGING: usize = 68 * 1024;
    thread_local!(static BUFFER: Cell<Option<Box<[u8]>>> = const { Cell::new(None) });
    // The slot is gone if a link is dropped as its thread ends.
    let kept = BUFFER.try_with(Cell::take).ok().flatten();
    let mut buffer = kept.unwrap_or_else(|| vec![0; STAGING].into());
    let result = borrower(&mut buffer);
    let _ = BUFFER.try_with(|slot| slot.set(Some(buffer)));
    result
}

impl Connection {
    /// `request` is `posted` in the session's terms.
    #[inline]
    pub(crate) fn post_send(&mut self, posted: &SendRequest<'_>, request: Request) {
        let length = posted
            .segments
            .iter()
            .map(|part| part.length as usize)
            .sum();
        let number = (self.session).post(Some(posted.id), posted.signalled, request);
        if self.is_open() && !self.congested {
            self.transmit_or_gather(length);
        }
        if posted.inline {
            self.session.let_go(number);
        }
        self.limit_hold();
        self.outwait_departure();
        self.settle(Actor::Caller);
    }

    #[inline]
    pub(crate) fn post_recv(&mut self, id: u64, sink: Sink) {
        let was_stalled = self.session.is_stalled();
        if let Err(stop) = self.session.post_recv(id, sink) {
            self.fail(stop);
        } else if was_stalled {
            self.departure.note_progress();
            if !self.congested && !self.burst.is_gathering() {
                // There may have been Reads behind the Send.
                self.transmit(Actor::Caller);
            }
        }
        self.settle(Actor::Caller);
    }

    #[inline]
    pub(crate) fn poll(&mut self, queue: Queue, into: &mut [WorkCompletion]) -> usize {
        let actor = Actor::Poller(queue);
        if self.is_open() && !self.is_served(actor) {
            if queue == Queue::Recv {
                self.burst.end();
            }
            let was_quiet = !self.session.has_unsent() && !self.session.is_stalled();
            self.advance(actor);
            // A spinner's empty poll changes nothing, and the shorter it is the sooner the next.
            if was_quiet && !self.attendance.moved && self.is_open() {
                return 0;
            }
            let served = self.is_served(actor);
            self.progress = !served && (self.progress || self.attendance.moved);
            if !served {
                self.outwait_departure();
            }
            self.settle(actor);
        }
        self.session.completions(queue).take(into)
    }

    /// Whether `actor` has what it came for.
    #[inline]
    fn is_served(&mut self, actor: Actor) -> bool {
        matches!(actor, Actor::Poller(queue) if !self.session.completions(queue).is_empty())
    }

    /// Does whatever the socket allows.
    #[inline]
    pub(super) fn advance(&mut self, actor: Actor) {
        match self.phase {
            Phase::Connecting(..) if actor != Actor::Service => self.shake_hands(),
            Phase::Open => {
                self.transmit(actor);
                self.receive(actor);
            }
            Phase::Closing => self.wind_down(),
            _ => {}
        }
    }

    /// Writes until there is nothing left, or no room.
    #[inline]
    pub(super) fn transmit(&mut self, actor: Actor) {
        if self.is_open()
            && self.session.has_unsent()
            && let Err(stop) = self.write(actor)
        {
            self.fail(stop);
        }
    }

    pub(super) fn write(&mut self, actor: Actor) -> Result<(), Stop> {
        self.burst.note_write();
        let was_congested = std::mem::take(&mut self.congested);
        let mut stream = Stream::new(&self.socket).in_records(!self.session.terms().unaligned);
        let mut written = 0;
        while !self.departure.has_reset() && self.session.has_unsent() {
            if written >= BUDGET {
                self.congested = true;
                self.sleepers.call_back();
                break;
            }
            match self.session.transmit(&mut stream) {
                Ok(0) => break,
                Ok(count) => written += count,
                Err(Stop::Io(error)) => match error.kind() {
                    ErrorKind::WouldBlock => {
                        self.congested = true;
                        break;
                    }
                    // What the peer sent before it went, a Terminate perhaps, is still to be read.
                    ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
                        self.departure.note_reset();
                    }
                    _ => return Err(error.into()),
                },
                Err(stop) => return Err(stop),
            }
        }
        if written > 0 {
            self.attendance.moved |= was_congested || actor == Actor::Service;
            self.watch_for_silence();
        }
        Ok(())
    }

    /// Reads until `actor` is served, the socket is empty or a Send stalls.
    #[inline]
    fn receive(&mut self, actor: Actor) {
        let mut read = 0;
        while self.is_open() && !self.is_served(actor) {
            if self.session.is_stalled() {
                return self.look_for_departure();
            }
            // After the end, a poll that comes up empty is taken for the last.
            if read >= BUDGET && !self.departure.is_reported() {
                // An edge-triggered sleeper would not hear again of the bytes that are left.
                return self.sleepers.call_back();
            }
            let mut stream = Stream::new(&self.socket);
            match with_staging(|staging| self.session.receive(&mut stream, staging)) {
                Ok(0) => self.fail(Stop::Io(ErrorKind::UnexpectedEof.into())),
                Ok(count) => {
                    read += count;
                    self.note_input(actor);
                }
                Err(Stop::Io(error)) if error.kind() == ErrorKind::WouldBlock => return,
                Err(stop) => self.fail(stop),
            }
        }
    }

    #[inline]
    fn note_input(&mut self, actor: Actor) {
        self.attendance.moved = true;
        self.burst.end();
        if self.session.is_stalled() {
            static NOTICE: Once = Once::new();
            NOTICE.call_once(|| {
                log::warn!(
                    "a message from {} found no receive posted; the soft provider waits for one, \
                     but iWARP hardware would reset the connection",
                    self.peer
                );
            });
        }
        if !self.congested {
            self.transmit(actor);
        }
    }
}
