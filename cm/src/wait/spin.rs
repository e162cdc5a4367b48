//! How long to poll before sleeping.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// How long a wait keeps polling an empty queue before it arms and sleeps.
///
/// This trades processor time for latency. It never affects what a wait returns.
///
/// ```
/// use rdma_cm::{Config, Spin};
///
/// let frugal = Config::default().spin(Spin::Never);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Spin {
    /// For a few times what sleeping and being woken takes on this machine, while that mostly
    /// finds a completion; hardly at all while it does not, as with an idle peer or more
    /// threads than cores.
    #[default]
    Adaptive,
    /// Not at all: poll, arm, poll, sleep.
    Never,
    /// For this long in every wait. [`Duration::MAX`] never sleeps.
    For(Duration),
}

/// A miss doubles the number of waits that go without a spin, up to 2^this.
const MAX_DOUBLINGS: u32 = 8;
/// It takes this many hits to undo one miss, so spinning lasts only while most spins pay.
const HITS_PER_MISS: u32 = 2;

/// One waiter's record of whether spinning has been paying.
#[derive(Clone, Debug)]
pub(super) struct Spinner {
    mode: Spin,
    penalty: u32,
    waits_to_skip: u32,
    sleeps: u32,
}

impl Spinner {
    pub fn new(mode: Spin) -> Self {
        Self {
            mode,
            penalty: 0,
            waits_to_skip: 0,
            sleeps: 0,
        }
    }

    /// How long the wait that is starting may spin, if at all.
    pub fn budget(&mut self) -> Option<Duration> {
        match self.mode {
            Spin::Never => None,
            Spin::For(time) => Some(time),
            Spin::Adaptive if self.waits_to_skip > 0 => {
                self.waits_to_skip -= 1;
                None
            }
            Spin::Adaptive => Some(spin_time()),
        }
    }

    /// How much longer a spin may last once its time is up, if its polls are doing the work.
    pub fn extension(&self) -> Option<Duration> {
        (self.mode == Spin::Adaptive).then(spin_time)
    }

    pub fn hit(&mut self) {
        self.penalty = self.penalty.saturating_sub(1);
    }

    pub fn miss(&mut self) {
        self.waits_to_skip = (1 << (self.penalty / HITS_PER_MISS)) - 1;
        self.penalty = (self.penalty + HITS_PER_MISS).min(MAX_DOUBLINGS * HITS_PER_MISS);
    }

    /// Runs `sleep`, now and then noting the processor time that it took.
    #[inline]
    pub fn measure<T>(&mut self, sleep: impl FnOnce() -> T) -> T {
        self.sleeps = self.sleeps.wrapping_add(1);
        if self.mode != Spin::Adaptive || (self.sleeps > 8 && !self.sleeps.is_multiple_of(64)) {
            return sleep();
        }
        let before = clock_gettime(ClockId::ThreadCPUTime);
        let result = sleep();
        let cost = clock_gettime(ClockId::ThreadCPUTime) - before;
        let nanos = Duration::try_from(cost).unwrap_or_default().as_nanos() as u64;
        let mean = SLEEP_COST_NANOS.load(Relaxed);
        SLEEP_COST_NANOS.store(mean - mean / 4 + nanos.min(4 * mean) / 4, Relaxed);
        result
    }
}

/// A running mean, for the whole process, of the processor time that one sleep takes.
static SLEEP_COST_NANOS: AtomicU64 = AtomicU64::new(10_000);

/// Well over what a reply takes when the peer has to be woken first. A shorter spin would seldom
/// get two sleeping ends back to spinning.
///
/// No thread can time its own wake-up, but that scales with what a sleep costs the sleeper,
/// which differs a hundredfold between a server and an emulated guest.
fn spin_time() -> Duration {
    let time = Duration::from_nanos(32 * SLEEP_COST_NANOS.load(Relaxed));
    time.clamp(Duration::from_micros(50), Duration::from_millis(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 10,000 waits spin, if the n-th spin pays when `pays(n)`.
    fn spins(spinner: &mut Spinner, pays: impl Fn(u32) -> bool) -> u32 {
        let mut spins = 0;
        for _ in 0..10_000 {
            if spinner.budget().is_some() {
                if pays(spins) {
                    spinner.hit()
                } else {
                    spinner.miss()
                }
                spins += 1;
            }
        }
        spins
    }

    #[test]
    fn adaptive_spinning_stops_while_it_does_not_pay_and_comes_back() {
        let mut spinner = Spinner::new(Spin::Adaptive);
        assert_eq!(spins(&mut spinner, |n| n % 50 != 0), 10_000);
        assert!(spins(&mut spinner, |_| false) < 50);
        assert!(spins(&mut spinner, |n| n % 2 == 0) < 200);
        assert!(spins(&mut spinner, |_| true) > 9_700);
    }

    #[test]
    fn fixed_modes_do_not_adapt() {
        assert_eq!(spins(&mut Spinner::new(Spin::Never), |_| true), 0);
        assert_eq!(
            spins(&mut Spinner::new(Spin::For(Duration::MAX)), |_| false),
            10_000
        );
    }
}
