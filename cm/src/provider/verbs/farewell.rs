//! Disconnects from a client that had not yet confirmed the connection when this side ended it.
//!
//! InfiniBand can disconnect only what is established. An earlier reject or `rdma_notify` leaves
//! the accept's own message in flight, and destroying the id then blocks for over a minute.
//! Destroying it does reject cleanly, but the caller may keep its endpoint for long.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};

use super::ffi::non_null;
use super::id::Id;
use super::sys;
use crate::error::{During, Result};
use crate::os::{Signal, without_signals};

/// A thread that disconnects at the id's next event. Dropping this stops it.
pub(super) struct Farewell {
    stop: Arc<Signal>,
    thread: Option<JoinHandle<()>>,
}

impl Farewell {
    /// # Safety
    ///
    /// The result is dropped before the id and its queue pair are destroyed.
    pub(super) unsafe fn start(id: &Id) -> Result<Self> {
        const STEP: &str = "start a thread to disconnect";
        let stop = Arc::new(Signal::new()?);
        let (channel, stopped) = (id.channel.clone(), stop.clone());
        let id = non_null(id.as_ptr()).during(STEP)?;
        let await_event = move || {
            let mut fds = [channel.as_fd(), stopped.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            if poll(&mut fds, None).is_ok() && !fds[0].revents().is_empty() {
                // SAFETY: the id outlives this thread. If the call fails, the client has gone.
                unsafe { sys::rdma_disconnect(id.as_ptr()) };
            }
        };
        let builder = thread::Builder::new().name("rdma-cm-farewell".into());
        let thread = Some(without_signals(|| builder.spawn(await_event)).during(STEP)?);
        Ok(Self { stop, thread })
    }
}

impl Drop for Farewell {
    fn drop(&mut self) {
        self.stop.raise();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
