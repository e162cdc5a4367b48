//! Spinning, for waits that are written outside this crate.

use std::thread;
use std::time::Instant;

use super::spin::Spinner;

/// Applies an endpoint's [`Spin`](crate::Spin) setting to a wait of your own, such as one that
/// must let go of a lock between polls. It comes from
/// [`Endpoint::spin_policy`](crate::Endpoint::spin_policy).
///
/// After each empty poll ask [`polls_again`](Self::polls_again). If not, prepare to wait and
/// [`sleep`](Self::sleep). Call [`end_wait`](Self::end_wait) however the wait ends.
#[derive(Clone, Debug)]
pub struct SpinPolicy {
    spinner: Spinner,
    /// The work that is waited for may be queued behind us on this core.
    yields: bool,
    phase: Phase,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    NotStarted,
    Until(Option<Instant>),
    Over,
}

impl SpinPolicy {
    pub(super) fn new(spinner: Spinner, yields: bool) -> Self {
        Self {
            spinner,
            yields,
            phase: Phase::NotStarted,
        }
    }

    /// Whether the present wait should poll once more rather than head for sleep. Never blocks,
    /// but may yield the processor.
    pub fn polls_again(&mut self) -> bool {
        match self.phase {
            Phase::NotStarted => {
                let until = |budget| Phase::Until(Instant::now().checked_add(budget));
                self.phase = self.spinner.budget().map_or(Phase::Over, until);
            }
            Phase::Until(Some(end)) if Instant::now() >= end => {
                self.spinner.miss();
                self.phase = Phase::Over;
            }
            Phase::Until(_) if self.yields => thread::yield_now(),
            Phase::Until(_) | Phase::Over => {}
        }
        matches!(self.phase, Phase::Until(_))
    }

    /// Runs `sleep`, and learns from it what sleeping costs.
    pub fn sleep<T>(&mut self, sleep: impl FnOnce() -> T) -> T {
        self.spinner.measure(sleep)
    }

    /// Gets ready for the next wait.
    #[inline]
    pub fn end_wait(&mut self) {
        if let Phase::Until(_) = std::mem::replace(&mut self.phase, Phase::NotStarted) {
            self.spinner.hit();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Spin;

    #[test]
    fn each_wait_spins_for_as_long_as_the_setting_says() {
        let policy = |spin| SpinPolicy::new(Spinner::new(spin), false);
        assert!(!policy(Spin::Never).polls_again());

        let mut endless = policy(Spin::For(Duration::MAX));
        assert!((0..1000).all(|_| endless.polls_again()));

        let mut brief = policy(Spin::For(Duration::ZERO));
        for _ in 0..2 {
            assert_eq!([(); 3].map(|()| brief.polls_again()), [true, false, false]);
            brief.end_wait();
        }
    }
}
