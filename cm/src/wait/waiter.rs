//! A caller's queues, and the polling and timers that every form of waiting shares.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::descriptor::Descriptor;
use super::spin::Spinner;
use super::spin_policy::Hinders;
use super::{Goal, SpinPolicy};
use crate::queue::{Connection, Readiness, RecvQueue, SendQueue, next_check};
use crate::{Canceller, Config, Error, Interest, Provider, Result};

/// How often a caller that never sleeps pays a system call to learn whether the peer has left.
const STATE_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// A message shows that the peer is there, so polling many busy connections needs no such calls.
const TRUST_AFTER_MESSAGE: Duration = Duration::from_millis(50);

/// How often a receive half looks at its queue if a flush would not wake it.
const FLUSH_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What an endpoint, or one half of it, keeps from one wait to the next.
pub(crate) struct Waiter {
    pub connection: Arc<Connection>,
    pub canceller: Option<Canceller>,
    /// For a receive half: the queue that its keepalive probes go through.
    pub probe_queue: Option<Arc<Mutex<SendQueue>>>,
    /// When `try_disconnect` was first called.
    pub closing_since: Option<Instant>,
    pub spin: SpinPolicy,
    pub(super) descriptor: Descriptor,
    next_state_check: Instant,
    /// How many messages had come by the last poll that found nothing.
    heard: u64,
    /// When to wake for keepalive, or to look for a flush.
    next_look: Option<Instant>,
}

/// The queues that the caller has, whether or not it waits for them.
pub(crate) struct Queues<'a> {
    pub waiter: &'a mut Waiter,
    pub send: Option<&'a mut SendQueue>,
    pub recv: Option<&'a mut RecvQueue>,
}

impl Waiter {
    pub fn new(connection: Arc<Connection>, config: &Config) -> Self {
        let device = connection.domain.device();
        let hinders = match device.provider() {
            Provider::Soft => Hinders::Delivery,
            _ if device.capabilities().runs_in_kernel_threads => Hinders::Workers,
            _ => Hinders::Nothing,
        };
        let spin = SpinPolicy::new(Spinner::new(config.spin), hinders);
        Self::with(connection, config.canceller.clone(), spin)
    }

    /// A waiter with the same settings, for the receive half.
    pub fn for_receive_half(&self) -> Self {
        let connection = &self.connection;
        let mut twin = Self::with(
            connection.clone(),
            self.canceller.clone(),
            self.spin.clone(),
        );
        // Only the flush tells this half that a send has failed.
        let can = connection.domain.device().capabilities();
        if connection.solicited_only && can.flushes_unsolicited {
            (twin.next_look).get_or_insert_with(|| Instant::now() + FLUSH_CHECK_INTERVAL);
        }
        twin
    }

    fn with(connection: Arc<Connection>, canceller: Option<Canceller>, spin: SpinPolicy) -> Self {
        let now = Instant::now();
        Self {
            next_state_check: now,
            next_look: connection.keepalive.map(|bound| next_check(now, bound)),
            heard: 0,
            connection,
            canceller,
            probe_queue: None,
            closing_since: None,
            spin,
            descriptor: Descriptor::default(),
        }
    }

    pub fn fd(&self) -> Result<BorrowedFd<'_>> {
        self.descriptor.fd()
    }

    /// Makes the descriptor readable at `due`, and for no other reason.
    pub fn wake_only_at(&mut self, due: Instant) -> Result<()> {
        self.descriptor.follow(&Default::default(), Some(due))
    }

    /// The canceller, made on first use.
    pub fn canceller(&mut self) -> Result<Canceller> {
        let canceller = self.canceller.clone().map_or_else(Canceller::new, Ok)?;
        Ok(self.canceller.insert(canceller).clone())
    }

    #[inline]
    pub fn check_cancelled(&self) -> Result<()> {
        Canceller::check(self.canceller.as_ref())
    }
}

impl Queues<'_> {
    /// Polls once. The result is empty if `goal` is not met.
    pub fn poll(&mut self, goal: Goal) -> Result<Interest> {
        let interest = goal.interest();
        let mut ready = Interest::NONE;
        let mut finished = true;
        if interest.recv
            && let Some(recv) = &mut self.recv
        {
            let readiness = recv.poll();
            ready.recv = readiness == Readiness::Ready;
            finished = readiness == Readiness::Finished;
        }
        if interest.send
            && let Some(send) = &mut self.send
        {
            let readiness = match goal {
                Goal::SendCompletion => send.poll(),
                Goal::Any(_) => send.poll_any(),
                _ => send.poll_progress(),
            };
            ready.send = readiness == Readiness::Ready;
            finished &= readiness == Readiness::Finished;
        }
        if interest == Interest::NONE {
            finished = self.waiter.connection.has_ended();
        }
        // With both queues awaited, one's end must not hide the other's last completions.
        if finished {
            Err(self.final_error(interest))
        } else {
            Ok(ready)
        }
    }

    /// For a caller that found nothing and will not sleep: notices what a sleep would have.
    pub fn idle(&mut self, goal: Goal) -> Result<Interest> {
        self.waiter.connection.check_process()?;
        let now = Instant::now();
        let heard = self.recv.as_ref().map_or(0, |recv| recv.cq.stats.messages);
        if std::mem::replace(&mut self.waiter.heard, heard) != heard {
            self.waiter.next_state_check = now + TRUST_AFTER_MESSAGE;
        }
        let connection = &self.waiter.connection;
        let ending = connection.has_ended();
        let checked = self.check_state(now);
        if checked && goal.interest().recv {
            self.guard_sends(goal.interest());
        }
        match checked | self.run_timers(now) | ending {
            true => self.poll(goal),
            false => Ok(Interest::NONE),
        }
    }

    /// For a wait with nothing outstanding: fails unless its completion has been found already.
    /// The error is the connection's, if that turns out to be over.
    #[cold]
    pub fn nothing_outstanding(&mut self, goal: Goal) -> Result<()> {
        self.waiter.connection.check_process()?;
        self.waiter.connection.read_events();
        match self.poll(goal)? {
            Interest::NONE => Err(Error::NothingPosted),
            _ => Ok(()),
        }
    }

    #[cold]
    pub fn final_error(&mut self, interest: Interest) -> Error {
        // Receives may have been flushed because a send failed, which is then the real cause.
        self.with_send_queue(SendQueue::harvest);
        match (&mut self.recv, &mut self.send) {
            (Some(recv), _) if interest.recv => recv.final_error(),
            (_, Some(send)) => send.final_error(),
            _ => self.waiter.connection.final_error(),
        }
    }

    /// Reads the link's events if that has not been done lately, and says whether it was.
    pub(super) fn check_state(&mut self, now: Instant) -> bool {
        let due = now >= self.waiter.next_state_check;
        if due {
            self.waiter.next_state_check = now + STATE_CHECK_INTERVAL;
            self.waiter.connection.read_events();
        }
        due
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        let connection = &self.waiter.connection;
        let look = self.waiter.next_look.filter(|_| !connection.has_ended());
        earliest(connection.deadline(), look)
    }

    /// Does what is due, and says whether anything was; the queues must then be polled again.
    pub(super) fn run_timers(&mut self, now: Instant) -> bool {
        if self.next_timer().is_none_or(|due| now < due) {
            return false;
        }
        self.waiter.connection.enforce_deadline(now);
        if let Some(bound) = self.waiter.connection.keepalive {
            let due = self.with_send_queue(|queue| queue.keep_alive(now, bound));
            self.waiter.next_look = Some(due.unwrap_or(now + bound / 8));
        } else if let Some(due) = &mut self.waiter.next_look {
            *due = now + FLUSH_CHECK_INTERVAL;
        }
        true
    }

    /// Runs `call` on the caller's send queue, or the one that a receive half probes through.
    /// A send half that holds its lock is either waiting, and so doing this itself, or soon done.
    fn with_send_queue<T>(&mut self, call: impl FnOnce(&mut SendQueue) -> T) -> Option<T> {
        match &mut self.send {
            Some(queue) => Some(call(queue)),
            None => Some(call(
                &mut *self.waiter.probe_queue.as_ref()?.try_lock().ok()?,
            )),
        }
    }
}

pub(super) fn earliest(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}
