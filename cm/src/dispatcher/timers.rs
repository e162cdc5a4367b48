//! The times at which sources want to be woken.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use super::scheduler::Key;

/// At most one time for each source. It reads no clock.
#[derive(Default)]
pub(super) struct Timers {
    by_time: BTreeSet<(Instant, Key)>,
    by_key: HashMap<Key, Instant>,
    alarm_at: Option<Instant>,
}

impl Timers {
    /// Returns the time to move the alarm to, if it would now come too late.
    pub fn set(&mut self, key: Key, time: Instant) -> Option<Instant> {
        self.cancel(key);
        self.by_key.insert(key, time);
        self.by_time.insert((time, key));
        // An alarm that comes early costs less than moving it for each message's idle timeout.
        let is_first = self.alarm_at.is_none_or(|alarm| time < alarm);
        is_first.then(|| *self.alarm_at.insert(time))
    }

    pub fn cancel(&mut self, key: Key) {
        if let Some(time) = self.by_key.remove(&key) {
            self.by_time.remove(&(time, key));
        }
    }

    /// Takes the sources that are due, and returns the time for the next alarm.
    pub fn expire(&mut self, now: Instant, mut due: impl FnMut(Key)) -> Option<Instant> {
        while let Some(&(_, key)) = self.by_time.first().filter(|(time, _)| *time <= now) {
            self.cancel(key);
            due(key);
        }
        self.alarm_at = self.by_time.first().map(|&(time, _)| time);
        self.alarm_at
    }
}
