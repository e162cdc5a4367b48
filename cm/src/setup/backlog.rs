//! Answers the clients that are past a listener's backlog, while its owner is busy elsewhere.
//!
//! Left alone, the kernel drops such a request unanswered on InfiniBand, RoCE and TCP, and its
//! client learns nothing until it times out.

use std::sync::Arc;
use std::time::Duration;

use crate::Result;
use crate::os::Errand;
use crate::provider::Listener;

/// How long requests are left to the owner, so that one who keeps up is never in competition.
const PATIENCE: Duration = Duration::from_millis(50);

pub(super) fn enforce(listener: Arc<dyn Listener>, backlog: u32) -> Result<Errand> {
    let reason = format!("the listener's backlog of {backlog} requests is full; try again later");
    Errand::start("rdma-cm-backlog", move |stop| {
        while stop.await_readable(listener.fd()) && stop.pause(PATIENCE) {
            while let Some(link) = listener.next_past_backlog() {
                log::warn!("turned {} away: {reason}", link.peer_addr());
                // If this fails, the drop rejects the client without the reason.
                let _ = link.reject(reason.as_bytes());
                if !stop.pause(Duration::ZERO) {
                    return;
                }
            }
        }
    })
}
