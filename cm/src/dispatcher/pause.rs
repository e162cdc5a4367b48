//! Keeping a thread that polls in vain from taking a core that others need.

use std::thread;
use std::time::{Duration, Instant};

/// A yield that takes this long has let another thread run.
const CONTENDED: Duration = Duration::from_micros(100);
const LONGEST: Duration = Duration::from_millis(1);

/// One thread's turns since it last asked epoll: those that only polled, less those with work.
#[derive(Default)]
pub(super) struct Idleness(i32);

impl Idleness {
    pub fn count(&mut self, only_polled: bool) {
        self.0 = self.0.saturating_add(if only_polled { 1 } else { -1 });
    }

    /// With a core to spare this costs only a yield. But the scheduler soon returns to a thread that
    /// yields, so if others did want the core, it stays away for as long again.
    pub fn end_round(&mut self, goes_on_polling: bool) {
        if std::mem::take(&mut self.0) > 0 && goes_on_polling {
            let start = Instant::now();
            thread::yield_now();
            if let Some(away) = Some(start.elapsed()).filter(|away| *away >= CONTENDED) {
                thread::sleep(away.min(LONGEST));
            }
        }
    }
}
