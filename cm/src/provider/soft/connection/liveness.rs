//! Finding a peer whose host has gone silent.
//!
//! The peer's kernel does all the answering, so a busy or stopped process never looks dead. TCP
//! keepalive covers an idle connection, at no cost to us. It stops while bytes are outstanding,
//! and `TCP_USER_TIMEOUT` would also kill a live peer that is merely not reading, so for as long
//! as there are any, the service thread asks the kernel whether they are being answered.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

use super::Connection;
use super::deadlines::Deadline;
use crate::error::Error;
use crate::provider::soft::sys::{self, Health};
use crate::provider::soft::timer;

/// Twice the time for which Linux usually holds an acknowledgement back.
const ANSWER_TIME: Duration = Duration::from_millis(80);
const LONGEST_BOUND: Duration = Duration::from_secs(12 * 3600);

/// TCP keepalive counts in seconds, and needs this many to wait once and probe twice.
const FEWEST_SECONDS: u64 = 3;

pub(super) struct Liveness {
    bound: Duration,
    /// The bound is too short for TCP keepalive, so we probe with empty Writes.
    probes: bool,
    /// The checks in a row at which something of ours was unanswered.
    suspicions: u32,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    /// The kernel takes over, until the next write.
    Idle,
    CheckAfter(Duration),
    Probe,
    Silent,
}

impl Liveness {
    pub(super) fn enable(socket: &Socket, bound: Duration) -> io::Result<Self> {
        let bound = bound.min(LONGEST_BOUND);
        // The kernel's coarse timers run up to an eighth late.
        let allowed = (bound * 7 / 8).as_secs();
        let seconds = allowed.max(FEWEST_SECONDS);
        let (idle, interval) = (seconds / 2, seconds.div_ceil(8));
        let keepalive = TcpKeepalive::new()
            .with_time(Duration::from_secs(idle))
            .with_interval(Duration::from_secs(interval))
            .with_retries(((seconds - idle) / interval) as u32);
        socket.set_tcp_keepalive(&keepalive)?;
        // Older kernels probe a closed window ever more rarely, and so find its silence late.
        let _ = sys::limit_backoff(socket.as_fd(), bound / 4);
        Ok(Self {
            bound,
            probes: allowed < FEWEST_SECONDS,
            suspicions: 0,
        })
    }

    fn period(&self) -> Duration {
        self.bound / 16
    }

    fn judge(&mut self, health: &Health, is_outstanding: bool) -> Verdict {
        // A peer with no room answers each retransmission and each probe, however rare they are.
        let is_unanswered = health.unanswered_probes >= 2
            || (health.segments_in_flight > 0 && health.since_sent < health.since_heard);
        // A long quiet alone proves nothing: this process may have been stopped, and not asking.
        let has_had_time = self.period() * self.suspicions >= ANSWER_TIME;
        self.suspicions = if is_unanswered {
            self.suspicions + 1
        } else {
            0
        };
        if is_unanswered && has_had_time && health.since_heard >= self.period() * 12 {
            return Verdict::Silent;
        }
        match (self.bound / 4).checked_sub(health.since_heard) {
            _ if is_outstanding => Verdict::CheckAfter(self.period()),
            _ if !self.probes => Verdict::Idle,
            Some(rest) => Verdict::CheckAfter(rest + self.period()),
            None => Verdict::Probe,
        }
    }
}

impl Connection {
    /// Follows every write.
    #[inline]
    pub(super) fn watch_for_silence(&mut self) {
        if let Some(liveness) = &self.liveness
            && !self.is_scheduled(Deadline::Liveness)
        {
            self.check_liveness_after(liveness.period());
        }
    }

    fn check_liveness_after(&mut self, delay: Duration) {
        if let (Some(liveness), Some(enrolment)) = (&self.liveness, &self.enrolment) {
            let at = enrolment.align(timer::after(delay), liveness.period() / 4);
            self.schedule_at(Deadline::Liveness, at);
        }
    }

    pub(super) fn check_liveness(&mut self) {
        let socket = self.socket.as_fd();
        let (Some(liveness), Ok(health), Ok(outstanding)) = (
            &mut self.liveness,
            sys::health(socket),
            sys::unacknowledged(socket),
        ) else {
            return;
        };
        let (bound, period) = (liveness.bound, liveness.period());
        match liveness.judge(&health, outstanding > 0) {
            // The socket itself reports that.
            _ if health.closed => {}
            Verdict::Idle => {}
            Verdict::CheckAfter(delay) => self.check_liveness_after(delay),
            Verdict::Probe if self.has_ended() => {}
            Verdict::Silent if self.has_ended() => self.give_up_closing(),
            Verdict::Probe => {
                self.session.probe();
                self.limit_hold();
                self.check_liveness_after(period);
            }
            Verdict::Silent => self.abort(Error::PeerSilent(bound)),
        }
    }

    /// The error for a connection that the kernel has given up on, if that is what `error` says.
    pub(super) fn as_silence(&self, error: &io::Error) -> Option<Error> {
        use io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
        let bound = self.liveness.as_ref()?.bound;
        matches!(
            error.kind(),
            TimedOut | HostUnreachable | NetworkUnreachable
        )
        .then_some(Error::PeerSilent(bound))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOUND: Duration = Duration::from_millis(200);

    /// How long a probe that was sent after `quiet` may stay unanswered.
    fn patience_after(quiet: Duration) -> Duration {
        let mut liveness = Liveness {
            bound: BOUND,
            probes: true,
            suspicions: 0,
        };
        let mut waited = Duration::ZERO;
        loop {
            waited += liveness.period();
            let health = Health {
                segments_in_flight: 1,
                since_sent: waited,
                since_heard: quiet + waited,
                ..Health::default()
            };
            if liveness.judge(&health, true) == Verdict::Silent {
                return waited;
            }
        }
    }

    #[test]
    fn a_delayed_acknowledgement_after_a_pause_of_our_own_is_not_silence() {
        assert!(patience_after(Duration::from_secs(60)) >= ANSWER_TIME);
    }

    #[test]
    fn silence_is_found_within_the_shortest_bound() {
        let quiet = BOUND / 4 + BOUND / 16;
        assert!(quiet + patience_after(quiet) <= BOUND);
    }
}
