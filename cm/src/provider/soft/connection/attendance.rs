//! How closely the service thread watches a connection.
//!
//! It watches promptly when there are unsent bytes or memory open to the peer, or when it has
//! found itself doing the work. But while the user keeps moving the bytes, waking it as well
//! would only cost time, so it stands back, and looks now and then whether that has stopped.
//! A socket that is very busy even leaves the lazy set, whose lock each packet has to take.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::PollFlags;

use super::deadlines::Deadline;
use super::{Actor, Connection, Phase};
use crate::provider::soft::service::Urgency;

/// The user's turns in a row after which the service thread stands back.
const TURNS: u32 = 4;
const FIRST_REVIEW: Duration = Duration::from_millis(1);
const LATEST_REVIEW: Duration = Duration::from_millis(8);

/// The user's turns after which a socket leaves the lazy set, and that keep it out for a spell.
const TURNS_TO_LEAVE: u32 = 1024;
const TURNS_PER_SPELL: u32 = 64;
const SPELL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Attendance {
    /// Bytes that were waiting for someone have moved since the last `settle`.
    pub moved: bool,
    /// The times in a row that the user moved them, or was waiting for them.
    turns: u32,
    /// The last to move them was the service thread, with nobody waiting.
    deserted: bool,
    /// While the service thread stands back: how long until it next looks.
    review: Option<Duration>,
    /// The user's turns in this spell, or else since the last.
    busy_turns: u32,
}

impl Connection {
    /// `raised` says that `actor` has just woken a sleeper.
    #[inline]
    pub(super) fn tell_service(&mut self, actor: Actor, raised: bool) -> io::Result<()> {
        if std::mem::take(&mut self.attendance.moved) {
            self.note_turn(actor != Actor::Service || raised);
        }
        let interest = self.interest();
        let stands_back = self.attendance.review.is_some();
        let is_busy = self.is_scheduled(Deadline::Spell);
        let (prompt, lazy) = match self.phase {
            Phase::Open => (!stands_back && self.needs_prompt_service(), !is_busy),
            Phase::Closing => (true, false),
            _ => return Ok(()),
        };
        let only_if = |wanted, events| if wanted { events } else { PollFlags::empty() };
        let Some(enrolment) = &mut self.enrolment else {
            return Ok(());
        };
        for (urgency, events, is_exact) in [
            (Urgency::Prompt, only_if(prompt, interest), stands_back),
            (
                Urgency::Lazy,
                only_if(lazy, interest - PollFlags::OUT),
                is_busy,
            ),
        ] {
            // Watching for too much costs one needless visit, which then puts it right. That is
            // cheaper than a system call at each change.
            let watched = enrolment.watched(urgency);
            if watched != events
                && (is_exact || actor == Actor::Service || !watched.contains(events))
            {
                enrolment.watch(urgency, self.socket.as_fd(), events)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn needs_prompt_service(&self) -> bool {
        self.attendance.deserted
            || self.session.is_open_to_peer()
            || (self.session.has_unsent() && !self.burst.is_gathering())
    }

    #[inline]
    fn note_turn(&mut self, by_user: bool) {
        let Some(enrolment) = &self.enrolment else {
            return;
        };
        enrolment.note_traffic();
        let attendance = &mut self.attendance;
        attendance.deserted = !by_user;
        attendance.turns = match by_user {
            true => attendance.turns.saturating_add(1),
            false => 0,
        };
        if attendance.turns >= TURNS && !enrolment.watched(Urgency::Prompt).is_empty() {
            self.stand_back(FIRST_REVIEW);
        }
        self.attendance.busy_turns = self.attendance.busy_turns.saturating_add(by_user.into());
        if self.attendance.busy_turns >= TURNS_TO_LEAVE && !self.is_scheduled(Deadline::Spell) {
            self.review_spell();
        }
    }

    pub(super) fn review_spell(&mut self) {
        if std::mem::take(&mut self.attendance.busy_turns) >= TURNS_PER_SPELL {
            self.schedule(Deadline::Spell, SPELL);
        }
    }

    fn stand_back(&mut self, review: Duration) {
        self.attendance.turns = 0;
        self.attendance.review = Some(review);
        self.schedule(Deadline::Attendance, review);
    }

    pub(super) fn review_attendance(&mut self) {
        if let Some(review) = self.attendance.review.take()
            && self.attendance.turns > 0
            && self.needs_prompt_service()
        {
            self.stand_back((2 * review).min(LATEST_REVIEW));
        }
    }
}
