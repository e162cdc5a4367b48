//! Brings a siw listener back after the kernel has closed its socket.
//!
//! A connection that closes before siw has accepted it, as a port scan's does, is taken for the
//! listener itself. siw then stops listening and raises no event, so a thread looks now and then.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::alarm::Alarm;
use super::device::Device;
use super::id::Id;
use super::tcp::ListenerProbe;
use crate::error::{During, Result};
use crate::os::{Errand, lock};

const PERIOD: Duration = Duration::from_millis(250);

/// The ids that listen for one listener.
pub(super) type Ids = Arc<Mutex<Vec<Id>>>;

pub(super) struct Revival {
    _errand: Errand,
    /// Raised if listening again fails.
    pub alarm: Arc<Alarm>,
}

impl Revival {
    pub(super) fn start(
        ids: Ids,
        listen_again: impl Fn() -> Result<Vec<Id>> + Send + 'static,
    ) -> Result<Self> {
        let (alarm, mut probes) = (Arc::new(Alarm::new()?), probes_for(&lock(&ids))?);
        let theirs = alarm.clone();
        let errand = Errand::start("rdma-cm-revive", move |stop| {
            while stop.pause(PERIOD) {
                let Some(ListenerProbe { address, .. }) = probes.iter().find(|it| it.finds_none())
                else {
                    continue;
                };
                log::warn!("siw has closed the listener at {address}; listening again");
                let mut ids = lock(&ids);
                // Both hold the port.
                probes.clear();
                ids.clear();
                match listen_again().and_then(|new| Ok((probes_for(&new)?, new))) {
                    Ok(revived) => (probes, *ids) = revived,
                    Err(error) => return theirs.raise(error),
                }
                // A wildcard listener outlives the last siw device.
                if !Device::known().iter().any(|device| device.is_siw) {
                    return;
                }
            }
        })?;
        Ok(Self {
            _errand: errand,
            alarm,
        })
    }
}

fn probes_for(ids: &[Id]) -> Result<Vec<ListenerProbe>> {
    let probe = |id: &Id| ListenerProbe::new(id.addresses().0).during("watch a listener");
    ids.iter().map(probe).collect()
}
