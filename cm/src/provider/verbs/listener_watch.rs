//! Notices that the kernel has closed a siw listener's socket.
//!
//! A connection that closes before siw has accepted it, as a port scan's does, is taken for the
//! listener itself. siw then stops listening and raises no event, so a thread looks now and then.
//!
//! It must not listen again by itself. Destroying such an id makes siw use memory that it has
//! freed, and any stranger could then bring that about over and over.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::alarm::Alarm;
use super::device::Device;
use super::tcp::ListenerProbe;
use crate::error::{During, Error, Result};
use crate::os::Errand;

const PERIOD: Duration = Duration::from_millis(250);

pub(super) struct ListenerWatch {
    _errand: Errand,
    /// Raised once the listener can get no client.
    pub alarm: Arc<Alarm>,
}

impl ListenerWatch {
    pub(super) fn start(address: SocketAddr) -> Result<Self> {
        let probe = ListenerProbe::new(address).during("watch a listener")?;
        let alarm = Arc::new(Alarm::new()?);
        let theirs = alarm.clone();
        let errand = Errand::start("rdma-cm-listen", move |stop| {
            while stop.pause(PERIOD) {
                if probe.finds_none() {
                    return report(address, &theirs);
                }
            }
        })?;
        Ok(Self {
            _errand: errand,
            alarm,
        })
    }
}

fn report(address: SocketAddr, alarm: &Alarm) {
    let devices = Device::known();
    // With none left it was a removal, which is reported elsewhere.
    if !devices.iter().any(|device| device.is_siw) {
        return;
    }
    let text = format!(
        "siw has closed the listener at {address}, as it does after a port scan; \
         keep strangers from the port, and bind again"
    );
    match address.ip().is_unspecified() && !devices.iter().all(|device| device.is_siw) {
        true => log::error!("{text}; other devices are still served"),
        false => alarm.raise(Error::Device(text.into())),
    }
}
