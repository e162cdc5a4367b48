//! What a connection has the service thread do later.

use std::time::{Duration, Instant};

use super::{Actor, Connection, Phase};
use crate::provider::soft::timer;

#[derive(Clone, Copy)]
pub(super) enum Deadline {
    /// Write the sends that have gathered.
    Burst,
    /// Let a responder speak first.
    Hold,
    /// Repeat the ready message.
    Nudge,
    /// See whether the user is still polling.
    Attendance,
    /// See whether the socket is still too busy for the lazy set.
    Spell,
    /// See whether the peer's host is still there.
    Liveness,
    /// Wake those who wait in vain for a peer that has left.
    Departure,
    /// Stop waiting for the peer to close.
    Linger,
}

const ALL: [Deadline; 8] = [
    Deadline::Burst,
    Deadline::Hold,
    Deadline::Nudge,
    Deadline::Attendance,
    Deadline::Spell,
    Deadline::Liveness,
    Deadline::Departure,
    Deadline::Linger,
];

#[derive(Default)]
pub(super) struct Deadlines([Option<Instant>; ALL.len()]);

impl Connection {
    #[inline]
    pub(super) fn is_scheduled(&self, deadline: Deadline) -> bool {
        self.deadlines.0[deadline as usize].is_some()
    }

    /// Sets a deadline, unless it is set already.
    #[inline]
    pub(super) fn schedule(&mut self, deadline: Deadline, delay: Duration) {
        if !self.is_scheduled(deadline) {
            self.schedule_at(deadline, timer::after(delay));
        }
    }

    pub(super) fn schedule_at(&mut self, deadline: Deadline, at: Instant) {
        self.deadlines.0[deadline as usize] = Some(at);
        if let Some(enrolment) = &mut self.enrolment {
            enrolment.visit_by(at);
        }
    }

    pub(crate) fn serve_deadlines(&mut self, now: Instant) {
        for deadline in ALL {
            let slot = &mut self.deadlines.0[deadline as usize];
            if slot.take_if(|at| *at <= now).is_some() {
                self.meet(deadline);
            }
        }
        if let Some(enrolment) = &mut self.enrolment {
            enrolment.visited(now);
            if let Some(&next) = self.deadlines.0.iter().flatten().min() {
                enrolment.visit_by(next);
            }
        }
        // Meeting a deadline says nothing of who attends to the socket.
        self.attendance.moved = false;
        self.settle(Actor::Caller);
    }

    fn meet(&mut self, deadline: Deadline) {
        match deadline {
            Deadline::Linger => return self.release(),
            Deadline::Liveness if matches!(self.phase, Phase::Closing) => {
                return self.check_liveness();
            }
            _ if !self.is_open() => return,
            Deadline::Attendance => return self.review_attendance(),
            Deadline::Spell => return self.review_spell(),
            Deadline::Departure => return self.sleepers.prod_all(),
            Deadline::Liveness => self.check_liveness(),
            Deadline::Hold => self.session.release(),
            Deadline::Nudge => self.nudge(),
            Deadline::Burst => {}
        }
        if !self.congested {
            self.transmit(Actor::Service);
        }
    }
}
