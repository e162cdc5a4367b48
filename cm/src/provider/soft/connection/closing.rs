//! The end of a connection, and winding down its socket.
//!
//! Closing a socket that has unread bytes resets it, which throws away what it has not yet
//! delivered. So we close our half, and discard what comes until the peer has closed its own.

use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::deadlines::Deadline;
use super::traffic::{BUDGET, with_staging};
use super::{Actor, Connection, Phase};
use crate::error::Error;
use crate::provider::Event;
use crate::provider::soft::protocol::Stop;
use crate::provider::soft::service::Urgency;
use crate::provider::soft::socket::{self, Stream};
use crate::provider::soft::sys;

/// How long a departed peer's messages hold back the news, while the user waits for other things.
const GRACE: Duration = Duration::from_millis(500);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

/// What is known of a peer that has left while some of its bytes are still unread.
#[derive(Default)]
pub(super) struct Departure {
    known: bool,
    reset: bool,
    silent: bool,
    /// The user has been told of the end, and can only post receives for those bytes.
    reported: bool,
    /// When to tell the user, or until the departure is known, to probe for it.
    /// It runs only once someone has waited in vain.
    deadline: Option<Instant>,
}

impl Departure {
    #[inline]
    pub(super) fn is_known(&self) -> bool {
        self.known
    }

    #[inline]
    pub(super) fn has_reset(&self) -> bool {
        self.reset
    }

    #[inline]
    pub(super) fn is_reported(&self) -> bool {
        self.reported
    }

    pub(super) fn note_reset(&mut self) {
        self.note();
        self.reset = true;
    }

    fn note(&mut self) {
        if !std::mem::replace(&mut self.known, true) {
            self.deadline = None;
        }
    }

    #[inline]
    pub(super) fn note_progress(&mut self) {
        self.deadline = None;
    }
}

impl Connection {
    /// A stalled connection does not read, so it has to ask whether the stream has ended.
    pub(super) fn look_for_departure(&mut self) {
        if self.departure.known
            || socket::ready(self.socket.as_fd(), PollFlags::RDHUP, Duration::ZERO).is_empty()
        {
            return;
        }
        self.departure.note();
        if let Ok(Some(error)) = self.socket.take_error() {
            match self.as_silence(&error) {
                Some(silence) => self.abort(silence),
                None => self.departure.note_reset(),
            }
        }
    }

    /// For a user who polled in vain, or sent: with no receive posted, the end would never come.
    #[inline]
    pub(super) fn outwait_departure(&mut self) {
        let awaits_peer = || self.session.has_reads_in_flight() || self.sleepers.state_watched;
        if self.session.is_stalled() && (self.departure.known || awaits_peer()) {
            self.keep_departure_deadline();
        }
    }

    fn keep_departure_deadline(&mut self) {
        let now = Instant::now();
        match self.departure.deadline {
            _ if self.departure.reported => return,
            Some(deadline) if now < deadline => return,
            Some(_) if self.departure.known => return self.report_departure(),
            // The peer's FIN may be stuck behind bytes for which we have no room. But a socket
            // that has been closed answers a write with a reset.
            Some(_) => {
                self.session.probe();
                self.transmit(Actor::Caller);
            }
            None => {}
        }
        let deadline = now
            + if self.departure.known {
                GRACE
            } else {
                PROBE_INTERVAL
            };
        self.departure.deadline = Some(deadline);
        self.schedule_at(Deadline::Departure, deadline);
    }

    /// Ends all but the input. Whatever the peer sent is in the socket by now.
    fn report_departure(&mut self) {
        self.departure.reported = true;
        (self.liveness, self.congested) = (None, false);
        self.session.close_sends();
        socket::shut_down(&self.socket, Shutdown::Write);
        self.report_end(Error::Disconnected);
    }

    pub(crate) fn holds_messages(&self) -> bool {
        self.departure.reported && self.is_open()
    }

    pub(crate) fn disconnect(&mut self) {
        if self.holds_messages() {
            return;
        }
        self.reject(&[]);
        self.transmit(Actor::Caller);
        if self.is_open() {
            self.session.close();
            self.close(Error::Closed);
        } else {
            self.abort(Error::Closed);
        }
        self.settle(Actor::Caller);
    }

    /// The link is gone, and with it every sleeper.
    pub(crate) fn abandon(&mut self) {
        self.sleepers.detach();
        if self.holds_messages() {
            self.abort(Error::Closed);
        }
        self.disconnect();
    }

    #[cold]
    pub(super) fn fail(&mut self, stop: Stop) {
        if let Stop::Io(error) = &stop
            && let Some(silence) = self.as_silence(error)
        {
            return self.abort(silence);
        }
        if matches!(stop, Stop::Violation(_) | Stop::TooLong { .. }) {
            // Answer the Reads that came before the fault, as far as the socket has room.
            let _ = self.write(Actor::Caller);
        }
        let error = self.session.fail(stop);
        self.close(error);
    }

    /// Ends the connection without waiting for the peer, unless it has ended already.
    #[cold]
    pub(super) fn abort(&mut self, error: Error) {
        if !self.has_ended() {
            self.departure.silent = matches!(error, Error::PeerSilent(_));
            self.session.close();
            self.report_end(error);
            self.release();
        }
    }

    /// Follows the closing of the session.
    fn close(&mut self, error: Error) {
        self.report_end(error);
        self.phase = Phase::Closing;
        self.congested = true;
        self.wind_down();
        if let Phase::Closing = self.phase {
            self.schedule(Deadline::Linger, self.linger);
        }
    }

    fn report_end(&mut self, error: Error) {
        log::debug!("the connection with {} ended: {error}", self.peer);
        self.events.push_back(Event::Ended(error));
        self.sleepers.prod_all();
    }

    /// Writes any Terminate, closes our half, and discards what has come.
    pub(super) fn wind_down(&mut self) {
        if self.congested {
            if self.write(Actor::Caller).is_err() {
                return self.release();
            }
            if !self.congested {
                socket::shut_down(&self.socket, Shutdown::Write);
            }
        }
        let mut discarded = 0;
        while discarded < BUDGET {
            match with_staging(|staging| Stream::new(&self.socket).read(staging)) {
                Ok(count @ 1..) => discarded += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Ok(0) | Err(_) => return self.release(),
            }
        }
    }

    /// The peer has gone silent, so what it has not acknowledged will not arrive.
    pub(super) fn give_up_closing(&mut self) {
        self.departure.silent = true;
        self.release();
    }

    /// Leaves the socket to the kernel, which still delivers what it holds if it can.
    pub(super) fn release(&mut self) {
        self.session.close();
        (self.phase, self.congested) = (Phase::Closed, false);
        // A forked child may hold the socket too, and then closing it would do neither of these.
        socket::shut_down(&self.socket, Shutdown::Write);
        if let Some(mut enrolment) = self.enrolment.take() {
            for urgency in [Urgency::Prompt, Urgency::Lazy] {
                let _ = enrolment.watch(urgency, self.socket.as_fd(), PollFlags::empty());
            }
        }
    }

    /// After the end: whether the peer's kernel has every byte that it will ever take. `None`
    /// while that may yet come about.
    pub(crate) fn delivered(&mut self) -> Option<bool> {
        const FIN: u64 = 1;
        self.advance(Actor::Caller);
        self.settle(Actor::Caller);
        let socket = self.socket.as_fd();
        // The peer's kernel is in no hurry to acknowledge, so wait only for what matters.
        let spare = self.session.dispensable() + FIN;
        let is_acknowledged = || sys::unacknowledged(socket).is_ok_and(|count| count <= spare);
        let is_delivered = (!self.session.has_unsent() && is_acknowledged())
            || sys::health(socket).map_or(true, |health| health.closed);
        (is_delivered || self.departure.silent).then_some(is_delivered)
    }
}
