//! Waiting for a state of affairs, in place of sleeping and hoping.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, panic};

use rustix::thread::{Pid, gettid};

use crate::Result;
use crate::usage::status_field;

/// What a busy or emulated machine may add to a promised bound.
const SLACK: Duration = Duration::from_secs(4);

/// Runs `job`, and asserts that it kept to a bound that the library promises.
#[track_caller]
pub fn bounded<T>(bound: Duration, job: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = job();
    let took = start.elapsed();
    assert!(took < bound + SLACK, "it took {took:?}, not {bound:?}");
    outcome
}

/// Blocks until `holds`. The test's deadline is the only limit.
pub fn eventually(mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    while !holds()? {
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// A thread that has gone to sleep in a blocking call.
#[derive(Debug)]
pub struct Sleeper<T> {
    /// The thread.
    pub thread: JoinHandle<T>,
    id: Pid,
}

impl<T: Send + 'static> Sleeper<T> {
    /// Starts `job`, and blocks until it first sleeps, or ends.
    pub fn spawn(job: impl FnOnce() -> T + Send + 'static) -> Result<Self> {
        let (tell, hear) = mpsc::channel();
        let thread = thread::spawn(move || {
            tell.send(gettid()).expect("the spawner waits");
            job()
        });
        let sleeper = Self {
            thread,
            id: hear.recv()?,
        };
        eventually(|| Ok(sleeper.is_asleep() || sleeper.thread.is_finished()))?;
        Ok(sleeper)
    }

    /// Whether it sleeps on descriptors, rather than on a lock.
    pub fn is_asleep(&self) -> bool {
        let call = fs::read_to_string(format!("/proc/self/task/{}/syscall", self.id));
        let number = call
            .ok()
            .and_then(|call| call.split(' ').next()?.parse().ok());
        number == Some(libc::SYS_ppoll)
    }

    /// How often it has gone to sleep.
    pub fn sleeps(&self) -> Result<usize> {
        let path = format!("/proc/self/task/{}/status", self.id);
        status_field(&path, "voluntary_ctxt_switches")
    }

    /// Blocks for what the job returns.
    pub fn join(self) -> T {
        self.thread
            .join()
            .unwrap_or_else(|cause| panic::resume_unwind(cause))
    }
}

/// How often the calling thread has gone to sleep.
pub fn own_sleeps() -> Result<usize> {
    status_field("/proc/thread-self/status", "voluntary_ctxt_switches")
}
