//! A thread that works for one object, and stops with it.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::{Signal, without_signals};
use crate::error::{During, Result};

/// Dropping this stops the thread at its next sleep, and waits for it.
pub(crate) struct Errand {
    stop: Arc<Stop>,
    thread: Option<JoinHandle<()>>,
}

/// An errand's way to sleep. Each method returns false if the errand must return instead.
pub(crate) struct Stop(Signal);

impl Errand {
    pub(crate) fn start(name: &str, job: impl FnOnce(&Stop) + Send + 'static) -> Result<Self> {
        let stop = Arc::new(Stop(Signal::new()?));
        let (builder, theirs) = (thread::Builder::new().name(name.into()), stop.clone());
        let thread = without_signals(|| builder.spawn(move || job(&theirs)));
        let thread = Some(thread.during("start a thread")?);
        Ok(Self { stop, thread })
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        self.stop.0.raise();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Stop {
    pub(crate) fn pause(&self, time: Duration) -> bool {
        sleep([self.0.as_fd()], Timespec::try_from(time).ok()) == Some([false])
    }

    /// `fd` wins if the stop comes at the same time.
    pub(crate) fn await_readable(&self, fd: BorrowedFd<'_>) -> bool {
        matches!(sleep([fd, self.0.as_fd()], None), Some([true, _]))
    }
}

/// Which of `fds` are readable, or `None` if that cannot be found out.
fn sleep<const N: usize>(fds: [BorrowedFd<'_>; N], time: Option<Timespec>) -> Option<[bool; N]> {
    let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    loop {
        match poll(&mut fds, time.as_ref()) {
            Ok(_) => return Some(fds.map(|fd| !fd.revents().is_empty())),
            Err(Errno::INTR | Errno::NOMEM) => {}
            Err(_) => return None,
        }
    }
}
