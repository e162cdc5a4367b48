//! News for a link that comes through no channel of its own.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::os::{Signal, lock};

/// A descriptor that wakes a link's sleepers, and the first reason that the link has to end.
pub(super) struct Alarm {
    signal: Signal,
    cause: OnceLock<Error>,
    /// The device has said that no more receives will complete.
    drained: Mutex<bool>,
    draining: Condvar,
}

impl Alarm {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            signal: Signal::new()?,
            cause: OnceLock::new(),
            drained: Mutex::new(false),
            draining: Condvar::new(),
        })
    }

    /// Ends the link. The descriptor stays readable.
    pub(super) fn raise(&self, cause: Error) {
        self.cause.get_or_init(|| cause);
        self.signal.raise();
    }

    pub(super) fn cause(&self) -> Option<Error> {
        self.cause.get().cloned()
    }

    fn mark_drained(&self) {
        *lock(&self.drained) = true;
        self.draining.notify_all();
    }

    /// Whether the last receive completed within `limit`.
    pub(super) fn await_drained(&self, limit: Duration) -> bool {
        let drained = lock(&self.drained);
        let waited = (self.draining).wait_timeout_while(drained, limit, |drained| !*drained);
        waited.is_ok_and(|(drained, _)| *drained)
    }

    /// Makes the descriptor readable until [`settle`](Self::settle), without ending the link.
    pub(super) fn nudge(&self) {
        self.signal.raise();
    }

    pub(super) fn settle(&self) {
        self.signal.clear();
        if self.cause.get().is_some() {
            self.signal.raise();
        }
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }
}

/// The alarms of one device's links.
#[derive(Default)]
pub(super) struct Alarms(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    /// Keyed by the addresses of a C object and of the alarm, since links may share an object.
    alarms: BTreeMap<(usize, usize), Arc<Alarm>>,
    device_failure: Option<Error>,
}

/// Stands for the device itself among the addresses of its objects.
const DEVICE: usize = 0;

/// While this lives, failures of the device and of its objects raise its alarm.
pub(super) struct Subscription {
    alarms: Arc<Alarms>,
    keys: Vec<(usize, usize)>,
}

impl Alarms {
    /// `objects` are the addresses by which asynchronous events name queues.
    pub(super) fn subscribe(
        self: &Arc<Self>,
        alarm: &Arc<Alarm>,
        objects: impl IntoIterator<Item = usize>,
    ) -> Result<Subscription> {
        let mut registry = lock(&self.0);
        if let Some(failure) = &registry.device_failure {
            return Err(failure.clone());
        }
        let keys: Vec<_> = (objects.into_iter().chain([DEVICE]))
            .map(|object| (object, Arc::as_ptr(alarm).addr()))
            .collect();
        (registry.alarms).extend(keys.iter().map(|&key| (key, alarm.clone())));
        let alarms = self.clone();
        Ok(Subscription { alarms, keys })
    }

    pub(super) fn object_failed(&self, object: usize, cause: &Error) {
        self.for_each(object, |alarm| alarm.raise(cause.clone()));
    }

    pub(super) fn object_drained(&self, object: usize) {
        self.for_each(object, Alarm::mark_drained);
    }

    fn for_each(&self, object: usize, tell: impl Fn(&Alarm)) {
        let registry = lock(&self.0);
        for (_, alarm) in registry.alarms.range((object, 0)..=(object, usize::MAX)) {
            tell(alarm);
        }
    }

    /// Raises every alarm, and refuses new subscriptions.
    pub(super) fn device_failed(&self, cause: &Error) {
        lock(&self.0).device_failure = Some(cause.clone());
        self.object_failed(DEVICE, cause);
        self.object_drained(DEVICE);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut registry = lock(&self.alarms.0);
        for key in &self.keys {
            registry.alarms.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_reaches_only_the_links_that_use_the_object() -> Result<()> {
        let alarms = Arc::<Alarms>::default();
        let links = [Alarm::new()?, Alarm::new()?, Alarm::new()?, Alarm::new()?].map(Arc::new);
        let raised = || links.each_ref().map(|alarm| alarm.cause().is_some());
        let _first = alarms.subscribe(&links[0], [8, 64])?;
        let _second = alarms.subscribe(&links[1], [16, 64])?;
        let _third = alarms.subscribe(&links[2], [24])?;
        drop(alarms.subscribe(&links[3], [64])?);

        alarms.object_failed(8, &Error::Closed);
        assert_eq!(raised(), [true, false, false, false]);
        alarms.object_failed(64, &Error::Closed);
        assert_eq!(raised(), [true, true, false, false]);
        alarms.device_failed(&Error::Disconnected);
        assert_eq!(raised(), [true, true, true, false]);
        assert!(matches!(links[0].cause(), Some(Error::Closed)));
        assert!(alarms.subscribe(&links[3], []).is_err());
        Ok(())
    }
}
