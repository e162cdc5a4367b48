//! Disconnects from a client that had not yet confirmed the connection when this side ended it.
//!
//! InfiniBand can disconnect only what is established. An earlier reject or `rdma_notify` leaves
//! the accept's own message in flight, and destroying the id then blocks for over a minute.
//! Destroying it does reject cleanly, but the caller may keep its endpoint for long.

use std::os::fd::AsFd;

use super::ffi::non_null;
use super::id::Id;
use super::sys;
use crate::error::{During, Result};
use crate::os::Errand;

/// Starts a thread that disconnects at the id's next event.
///
/// # Safety
///
/// The result is dropped before the id and its queue pair are destroyed.
pub(super) unsafe fn start(id: &Id) -> Result<Errand> {
    let channel = id.channel.clone();
    let id = non_null(id.as_ptr()).during("disconnect")?;
    Errand::start("rdma-cm-farewell", move |stop| {
        if stop.await_readable(channel.as_fd()) {
            // SAFETY: the id outlives this thread. If the call fails, the client has gone.
            unsafe { sys::rdma_disconnect(id.as_ptr()) };
        }
    })
}
