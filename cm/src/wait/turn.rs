//! Drives the wait machine with real queues, a clock and descriptors.

use std::time::{Duration, Instant};

use super::machine::{self, Armed, Set, Wait};
use super::sleep::sleep;
use super::waiter::earliest;
use super::{Goal, Limit, Queues, Waiter};
use crate::provider::{Queue, Sources};
use crate::queue::CompletionQueue;
use crate::{Canceller, Error, Interest, Result};

impl Queues<'_> {
    /// Blocks until `goal` is met. The caller has just polled, and found nothing.
    pub fn block(&mut self, goal: Goal, limit: &mut Limit) -> Result<Interest> {
        self.waiter.connection.check_process()?;
        let mut turn = Turn::new(self, goal, limit);
        turn.already_polled = true;
        machine::block(&mut turn)?;
        let (ready, spin) = (turn.ready, turn.spin);
        if let Spinning::Until { .. } = spin {
            self.waiter.spinner.hit();
        }
        Ok(ready)
    }

    /// Returns whether it is safe to sleep on the descriptor.
    pub fn prepare(&mut self, interest: Interest) -> Result<bool> {
        self.prepare_until(interest, None)
    }

    /// As `prepare`, and makes the descriptor readable at `deadline`.
    pub fn prepare_until(&mut self, interest: Interest, deadline: Option<Instant>) -> Result<bool> {
        self.waiter.connection.check_process()?;
        let mut limit = Limit::Never;
        let mut turn = Turn::new(self, Goal::Any(interest), &mut limit);
        turn.spin = Spinning::Over;
        if !machine::prepare(&mut turn)? {
            return Ok(false);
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
        Ok(ended || !connection.has_ended())
    }
}

#[derive(Clone, Copy)]
enum Spinning {
    NotStarted,
    Until { end: Option<Instant> },
    Over,
}

/// One call's passage through the machine.
struct Turn<'a, 'q> {
    queues: &'a mut Queues<'q>,
    goal: Goal,
    limit: &'a mut Limit,
    ready: Interest,
    already_polled: bool,
    spin: Spinning,
    /// Whether the connection had ended before the last poll, which so took that into account.
    polled_after_end: bool,
    slept: bool,
    /// The queues whose event was read since the last poll.
    woken: Set<Queue>,
}

impl<'a, 'q> Turn<'a, 'q> {
    fn new(queues: &'a mut Queues<'q>, goal: Goal, limit: &'a mut Limit) -> Self {
        Self {
            queues,
            goal,
            limit,
            ready: Interest::NONE,
            already_polled: false,
            spin: Spinning::NotStarted,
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
        // A solicited-only queue sleeps through its flush, so a failed send has to wake us.
        let send = send || self.queues.waiter.connection.solicited_only;
        [
            (send && self.queues.send.is_some()).then_some(Queue::Send),
            (recv && self.queues.recv.is_some()).then_some(Queue::Recv),
        ]
    }

    fn armed(&mut self, queue: Queue) -> &mut Armed {
        &mut self.cq(queue).armed
    }

    fn poll(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.already_polled) {
            return Ok(false);
        }
        let connection = &self.queues.waiter.connection;
        self.polled_after_end = connection.has_ended();
        if connection.solicited_only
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
        if let Spinning::NotStarted = self.spin {
            self.spin = match self.queues.waiter.spinner.budget() {
                Some(budget) => Spinning::Until {
                    end: Instant::now().checked_add(budget),
                },
                None => Spinning::Over,
            };
        }
        let Spinning::Until { end } = self.spin else {
            return false;
        };
        let now = Instant::now();
        self.queues.check_state(now);
        self.queues.run_timers(now);
        if end.is_some_and(|end| now >= end) {
            self.queues.waiter.spinner.miss();
        } else if self
            .limit
            .deadline(now)
            .is_none_or(|deadline| now < deadline)
            && Canceller::check(self.canceller()).is_ok()
        {
            return true;
        }
        self.spin = Spinning::Over;
        false
    }

    fn arm(&mut self, queue: Queue) -> Result<()> {
        self.cq(queue).arm()
    }

    fn sleep(&mut self) -> Result<Set<Queue>> {
        Canceller::check(self.canceller())?;
        let now = Instant::now();
        let deadline = self.limit.deadline(now);
        // Even a zero timeout looks at the descriptors once, to notice that the peer has left.
        if self.slept && deadline.is_some_and(|deadline| now >= deadline) {
            return Err(Error::TimedOut {
                step: self.goal.step(),
            });
        }
        let (sources, ended) = self.sources();
        if self.queues.run_timers(now) || (!ended && self.queues.waiter.connection.has_ended()) {
            return Ok([None; 2]);
        }
        self.slept = true;
        for queue in self.awaited().into_iter().flatten() {
            self.cq(queue).stats.sleeps += 1;
        }
        let wake = earliest(deadline, self.queues.next_timer());
        let timeout = wake.map(|wake| wake.saturating_duration_since(now));
        let cancellable = self.canceller().is_some();
        let Waiter {
            connection,
            canceller,
            spinner,
            ..
        } = &mut *self.queues.waiter;
        let (watches, canceller) = (connection.link().watches(sources), canceller.as_ref());
        let news =
            spinner.measure(|| sleep(&watches, canceller.filter(|_| cancellable), timeout))?;
        Ok(self.hear(news))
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
        let read = self.cq(queue).read_event()?;
        self.woken[queue as usize] = read.then_some(queue);
        Ok(read)
    }

    fn ack_event(&mut self, queue: Queue) {
        self.cq(queue).ack_event();
    }
}
