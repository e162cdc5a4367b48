//! Notices that the kernel has closed a siw listener's socket.
//!
//! A connection that closes before siw has accepted it, as a port scan's does, is taken for the
//! listener itself. siw then stops listening and raises no event, so a thread looks now and then.
//!
//! Destroying such an id makes siw use memory that it has freed. So the id is leaked: if a program
//! could listen there again, any stranger could bring that about over and over.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use super::alarm::Alarm;
use super::device::Device;
use super::id::Id;
use super::tcp::ListenerProbe;
use crate::error::{During, Error, Result};
use crate::os::Errand;

const PERIOD: Duration = Duration::from_millis(250);

pub(super) struct ListenerWatch {
    _errand: Errand,
    /// Raised once an id can get no client.
    pub alarm: Arc<Alarm>,
}

impl ListenerWatch {
    pub(super) fn start(ids: &[Arc<Id>]) -> Result<Self> {
        let probes = ids.iter().map(|id| {
            let address = id.addresses().0;
            Ok((id.clone(), address, ListenerProbe::new(address)?))
        });
        let mut open = io::Result::<Vec<_>>::from_iter(probes).during("watch a listener")?;
        let alarm = Arc::new(Alarm::new()?);
        let theirs = alarm.clone();
        let errand = Errand::start("rdma-cm-listen", move |stop| {
            while !open.is_empty() && stop.pause(PERIOD) {
                for (id, address, _) in open.extract_if(.., |(.., probe)| probe.finds_none()) {
                    report(id, address, &theirs);
                }
            }
        })?;
        Ok(Self {
            _errand: errand,
            alarm,
        })
    }
}

fn report(id: Arc<Id>, address: SocketAddr, alarm: &Alarm) {
    let devices = Device::known();
    // With none left it was a removal, which is reported elsewhere.
    if !devices.iter().any(|device| device.is_siw) {
        return;
    }
    let text = format!(
        "siw has closed the listener at {address}, as it does after a port scan; \
         keep strangers from the port"
    );
    if address.ip().is_unspecified() && !devices.iter().all(|device| device.is_siw) {
        // A leaked id would go on taking the other devices' requests, and answer none.
        return log::error!("{text}; other devices are still served");
    }
    mem::forget(id);
    let text = format!("{text}, which stays taken until this process ends");
    alarm.raise(Error::Device(text.into()));
}
