//! Drives the wait machine with real queues, a clock and descriptors.

use std::time::{Duration, Instant};

use super::machine::{self, Arm, Set, Wait};
use super::sleep::sleep;
use super::spin_policy::Next;
use super::waiter::earliest;
use super::{Goal, Limit, Queues, Waiter};
use crate::provider::{Queue, Sources};
use crate::queue::CompletionQueue;
use crate::{Canceller, Error, Interest, Result, Transport};

impl Queues<'_> {
    /// Blocks until `goal` is met. The caller has just polled, and found nothing.
    pub fn block(&mut self, goal: Goal, limit: &mut Limit) -> Result<Interest> {
        self.waiter.connection.check_process()?;
        let mut turn = Turn::new(self, goal, limit);
        turn.already_polled = true;
        let ready = machine::block(&mut turn).map(|()| turn.ready);
        self.waiter.spin.end_wait();
        ready
    }

    /// Returns whether it is safe to sleep on the descriptor.
    pub fn prepare(&mut self, interest: Interest) -> Result<bool> {
        self.prepare_until(interest, None)
    }

    /// As `prepare`, and makes the descriptor readable at `deadline`.
    pub fn prepare_until(&mut self, interest: Interest, deadline: Option<Instant>) -> Result<bool> {
        Ok(self.prepare_for(Goal::Any(interest), deadline)?.is_none())
    }

    /// `None` if it is safe to sleep on the descriptor, which then also wakes at `deadline`.
    /// Otherwise the queues that meet `goal`, if any.
    pub fn prepare_for(
        &mut self,
        goal: Goal,
        deadline: Option<Instant>,
    ) -> Result<Option<Interest>> {
        self.waiter.connection.check_process()?;
        let mut limit = Limit::Never;
        let mut turn = Turn::new(self, goal, &mut limit);
        turn.may_spin = false;
        if !machine::prepare(&mut turn)? {
            return Ok(Some(turn.ready));
        }
        let (sources, ended) = turn.sources();
        let due = earliest(self.next_timer(), deadline);
        let Waiter {
            connection,
            descriptor,
            ..
        } = &mut *self.waiter;
        descriptor.follow(&connection.link().watches(sources), due)?;
        // An end that came after the poll has to be looked at before sleeping.
        Ok((!ended && connection.has_ended()).then_some(Interest::NONE))
    }

    /// Looks for a send that has failed, and says whether a wait for `interest` must go on looking.
    ///
    /// On InfiniBand and RoCE such a failure raises no event. It only flushes the receives, and on
    /// rxe only those that were posted before it.
    pub(super) fn guard_sends(&mut self, interest: Interest) -> bool {
        if let (None, Some(recv)) = (&self.send, &mut self.recv) {
            recv.ensure_flush();
        }
        let connection = &self.waiter.connection;
        let Some(send) = self.send.as_mut().filter(|_| !interest.send) else {
            return false;
        };
        let unreported = connection.domain.device().transport() != Transport::Iwarp;
        if unreported && send.in_flight() > 0 {
            send.harvest();
        }
        let would_flush =
            interest.recv && self.recv.as_ref().is_some_and(|recv| recv.expects_any());
        // A solicited-only queue sleeps through its flush.
        connection.solicited_only || unreported && !would_flush
    }
}

/// One call's passage through the machine.
struct Turn<'a, 'q> {
    queues: &'a mut Queues<'q>,
    goal: Goal,
    limit: &'a mut Limit,
    /// Whether the send queue is watched only to learn that a send has failed.
    guards_sends: bool,
    ready: Interest,
    already_polled: bool,
    may_spin: bool,
    /// Whether the connection had ended before the last poll, which so took that into account.
    polled_after_end: bool,
    slept: bool,
    /// The queues that have signalled since the last poll.
    woken: Set<Queue>,
}

impl<'a, 'q> Turn<'a, 'q> {
    fn new(queues: &'a mut Queues<'q>, goal: Goal, limit: &'a mut Limit) -> Self {
        Self {
            guards_sends: queues.guard_sends(goal.interest()),
            queues,
            goal,
            limit,
            ready: Interest::NONE,
            already_polled: false,
            may_spin: true,
            polled_after_end: false,
            slept: false,
            woken: [None; 2],
        }
    }

    fn cq(&mut self, queue: Queue) -> &mut CompletionQueue {
        let cq = match queue {
            Queue::Send => self.queues.send.as_mut().map(|send| &mut send.cq),
            Queue::Recv => self.queues.recv.as_mut().map(|recv| &mut recv.cq),
        };
        cq.expect("only the caller's own queues are awaited")
    }

    /// What to sleep on, and whether the end is already known. Until it is, the state is
    /// watched, and whoever ends the connection wakes its watchers.
    fn sources(&self) -> (Sources, bool) {
        let ended = self.polled_after_end;
        let state = if ended { Sources::NONE } else { Sources::STATE };
        let queues = self.awaited().into_iter().flatten();
        (
            queues.fold(state, |sources, queue| sources | queue.into()),
            ended,
        )
    }

    fn hear(&mut self, sources: Sources) -> Set<Queue> {
        if sources.contains(Sources::STATE) {
            self.queues.waiter.connection.read_events();
        }
        self.awaited()
            .map(|queue| queue.filter(|&queue| sources.contains(queue.into())))
    }

    /// Notices what a sleep would have, and says whether to go on spinning.
    #[inline(never)]
    fn look_up(&mut self, now: Instant) -> bool {
        self.queues.check_state(now);
        self.queues.run_timers(now);
        let in_time = self
            .limit
            .deadline(now)
            .is_none_or(|deadline| now < deadline);
        let go_on = in_time && Canceller::check(self.canceller()).is_ok();
        if !go_on {
            self.queues.waiter.spin.stop();
        }
        go_on
    }

    /// How long the next sleep may last. A wait with no limit and no timer reads no clock.
    fn sleep_time(&mut self) -> Result<Option<Duration>> {
        let timer = self.queues.next_timer();
        if timer.is_none() && matches!(self.limit, Limit::Never) {
            return Ok(None);
        }
        let now = Instant::now();
        let deadline = self.limit.deadline(now);
        // Even a zero timeout looks at the descriptors once, to notice that the peer has left.
        if self.slept && deadline.is_some_and(|deadline| now >= deadline) {
            return Err(Error::TimedOut {
                step: self.goal.step(),
            });
        }
        // A timer that is due runs now, and what it changed is polled for after no sleep at all.
        self.queues.run_timers(now);
        Ok(earliest(deadline, timer).map(|wake| wake.saturating_duration_since(now)))
    }

    fn canceller(&self) -> Option<&Canceller> {
        self.queues
            .waiter
            .canceller
            .as_ref()
            .filter(|_| !matches!(self.goal, Goal::Linger))
    }
}

impl Wait for Turn<'_, '_> {
    type Queue = Queue;
    type Error = Error;

    fn awaited(&self) -> Set<Queue> {
        let Interest { send, recv } = self.goal.interest();
        let send = send || self.guards_sends;
        [
            (send && self.queues.send.is_some()).then_some(Queue::Send),
            (recv && self.queues.recv.is_some()).then_some(Queue::Recv),
        ]
    }

    fn state(&mut self, queue: Queue) -> &mut Arm {
        &mut self.cq(queue).arm_state
    }

    fn poll(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.already_polled) {
            return Ok(false);
        }
        self.polled_after_end = self.queues.waiter.connection.has_ended();
        if self.guards_sends
            && let Some(send) = &mut self.queues.send
        {
            send.harvest();
        }
        self.ready = self.queues.poll(self.goal)?;
        let found = self.ready != Interest::NONE;
        for queue in std::mem::take(&mut self.woken).into_iter().flatten() {
            self.cq(queue).stats.empty_wakeups += u64::from(!found);
        }
        Ok(found)
    }

    fn spin(&mut self) -> bool {
        let Waiter {
            connection, spin, ..
        } = &mut *self.queues.waiter;
        let is_working = || connection.link().take_progress();
        self.may_spin
            && match spin.next(self.goal.interest().recv, is_working) {
                Next::Poll => true,
                Next::LookUp(now) => self.look_up(now),
                Next::Sleep => false,
            }
    }

    fn arm(&mut self, queue: Queue) -> Result<()> {
        self.cq(queue).arm()
    }

    fn sleep(&mut self) -> Result<Set<Queue>> {
        Canceller::check(self.canceller())?;
        let timeout = self.sleep_time()?;
        let (sources, ended) = self.sources();
        if !ended && self.queues.waiter.connection.has_ended() {
            return Ok([None; 2]);
        }
        self.slept = true;
        for queue in self.awaited().into_iter().flatten() {
            self.cq(queue).stats.sleeps += 1;
        }
        let cancellable = self.canceller().is_some();
        let Waiter {
            connection,
            canceller,
            spin,
            ..
        } = &mut *self.queues.waiter;
        let (watches, canceller) = (connection.link().watches(sources), canceller.as_ref());
        let news = spin.sleep(|| sleep(&watches, canceller.filter(|_| cancellable), timeout))?;
        self.woken = self.hear(news);
        Ok(self.woken)
    }

    fn glance(&mut self) -> Result<Set<Queue>> {
        if self.queues.next_timer().is_some() {
            self.queues.run_timers(Instant::now());
        }
        let link = self.queues.waiter.connection.link();
        let news = match link.pending() {
            Some(news) => news,
            None => sleep(&link.watches(self.sources().0), None, Some(Duration::ZERO))?,
        };
        Ok(self.hear(news))
    }

    fn read_event(&mut self, queue: Queue) -> Result<bool> {
        self.cq(queue).read_event()
    }

    fn ack_event(&mut self, queue: Queue) {
        self.cq(queue).ack_event();
    }
}
