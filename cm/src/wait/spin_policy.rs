//! The course of one wait's spin.

use std::time::{Duration, Instant};
use std::{hint, thread};

use super::spin::Spinner;

/// A spinning waiter looks up from its polling once in this many polls.
const POLLS_PER_LOOK: u32 = 16;
/// Together about as long as a poll of an empty socket.
const PAUSES_PER_POLL: u32 = 12;

/// Applies an endpoint's [`Spin`](crate::Spin) setting to a wait of your own, such as one that
/// must let go of a lock between polls. It comes from
/// [`Endpoint::spin_policy`](crate::Endpoint::spin_policy).
///
/// After each empty poll ask [`polls_again`](Self::polls_again). If not, prepare to wait and
/// [`sleep`](Self::sleep). Call [`end_wait`](Self::end_wait) however the wait ends.
///
/// ```
/// use std::sync::mpsc::Receiver;
///
/// fn next<T>(queue: &Receiver<T>, policy: &mut rdma_cm::SpinPolicy) -> Option<T> {
///     let item = loop {
///         match queue.try_recv() {
///             Ok(item) => break Some(item),
///             Err(_) if policy.polls_again() => {}
///             Err(_) => break policy.sleep(|| queue.recv().ok()),
///         }
///     };
///     policy.end_wait();
///     item
/// }
/// ```
#[derive(Clone, Debug)]
pub struct SpinPolicy {
    spinner: Spinner,
    hinders: Hinders,
    phase: Phase,
    polls: u32,
}

/// What a tight loop of polls would get in the way of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hinders {
    Nothing,
    /// The device's kernel threads, which may be queued behind us on this core.
    Workers,
    /// The delivery itself, since each poll locks the socket.
    Delivery,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    NotStarted,
    /// With its budget. A short spin never gets to read the clock.
    Begun(Duration),
    Until(Option<Instant>),
    Over,
}

/// What follows an empty poll.
pub(super) enum Next {
    Poll,
    /// Another poll, after a look at whatever else could end the wait.
    LookUp(Instant),
    Sleep,
}

impl SpinPolicy {
    pub(super) fn new(spinner: Spinner, hinders: Hinders) -> Self {
        Self {
            spinner,
            hinders,
            phase: Phase::NotStarted,
            polls: 0,
        }
    }

    /// Whether the present wait should poll once more rather than head for sleep. Never blocks,
    /// but may yield the processor.
    pub fn polls_again(&mut self) -> bool {
        !matches!(self.next(true, || false), Next::Sleep)
    }

    /// Runs `sleep`, and learns from it what sleeping costs.
    #[inline]
    pub fn sleep<T>(&mut self, sleep: impl FnOnce() -> T) -> T {
        self.spinner.measure(sleep)
    }

    /// Gets ready for the next wait. Never blocks.
    #[inline]
    pub fn end_wait(&mut self) {
        if let Phase::Begun(_) | Phase::Until(_) = self.phase {
            self.spinner.hit();
        }
        self.phase = Phase::NotStarted;
    }

    /// Ends the present spin with no verdict on whether it paid.
    pub(super) fn stop(&mut self) {
        self.phase = Phase::Over;
    }

    /// `is_working` says whether polls have moved part of a message since it was last called.
    #[inline]
    pub(super) fn next(&mut self, awaits_peer: bool, is_working: impl FnOnce() -> bool) -> Next {
        // With the peer spinning too, the thread that carries our message may find no core.
        let yields = self.hinders == Hinders::Workers && awaits_peer;
        if let Phase::NotStarted = self.phase {
            self.phase = self.spinner.budget().map_or(Phase::Over, Phase::Begun);
            self.polls = if yields { POLLS_PER_LOOK } else { 0 };
        }
        match self.phase {
            Phase::Over => Next::Sleep,
            _ if self.polls < POLLS_PER_LOOK => {
                self.polls += 1;
                if self.hinders == Hinders::Delivery {
                    (0..PAUSES_PER_POLL).for_each(|_| hint::spin_loop());
                }
                Next::Poll
            }
            _ => self.look_up(yields, is_working),
        }
    }

    fn look_up(&mut self, yields: bool, is_working: impl FnOnce() -> bool) -> Next {
        self.polls = 0;
        if let Phase::Begun(budget) = self.phase {
            self.phase = Phase::Until(Instant::now().checked_add(budget));
        }
        if yields {
            // If it is a busy thread that takes the core, the time is up when we are back.
            thread::yield_now();
        }
        let now = Instant::now();
        if matches!(self.phase, Phase::Until(Some(end)) if now >= end) {
            let Some(more) = self.spinner.extension().filter(|_| is_working()) else {
                self.spinner.miss();
                self.stop();
                return Next::Sleep;
            };
            self.phase = Phase::Until(now.checked_add(more));
        }
        Next::LookUp(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Spin;

    fn polls(policy: &mut SpinPolicy) -> usize {
        let polls = (0..1000).take_while(|_| policy.polls_again()).count();
        policy.end_wait();
        polls
    }

    #[test]
    fn each_wait_spins_for_as_long_as_the_setting_says() {
        for (spin, expected) in [
            (Spin::Never, 0),
            (Spin::For(Duration::ZERO), POLLS_PER_LOOK as usize),
            (Spin::For(Duration::MAX), 1000),
        ] {
            let mut policy = SpinPolicy::new(Spinner::new(spin), Hinders::Nothing);
            assert_eq!([polls(&mut policy), polls(&mut policy)], [expected; 2]);
        }
    }

    #[test]
    fn only_an_adaptive_spin_goes_on_while_its_polls_do_the_work() {
        for (spin, expected) in [(Spin::Adaptive, 4), (Spin::For(Duration::ZERO), 0)] {
            let mut policy = SpinPolicy::new(Spinner::new(spin), Hinders::Nothing);
            let mut asked = 0;
            let mut works_three_times = || {
                asked += 1;
                asked <= 3
            };
            while !matches!(policy.next(true, &mut works_three_times), Next::Sleep) {}
            assert_eq!(asked, expected);
        }
    }
}
