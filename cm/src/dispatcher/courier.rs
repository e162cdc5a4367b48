//! One thread for the whole process, which does small jobs a moment after they were asked for.

use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::worker::guarded;
use crate::Result;
use crate::error::During;
use crate::os::{Process, ProcessBound, lock, without_fork, without_signals};

type Job = (Instant, Box<dyn FnOnce() + Send>);
/// The thread ends when this is dropped. Every job waits equally long, so it is in order of time.
type Queue = ProcessBound<mpsc::Sender<Job>>;

/// Runs jobs on a background thread, for a protocol that holds small messages back to send them
/// together, and has to get the last ones out whatever its caller does next.
///
/// All couriers of a process share one thread, which lasts while any of them does. It takes no
/// signals, and has no timer running while there is no job. A `fork` never interrupts a job, so a
/// child inherits no lock that a job has taken.
///
/// ```
/// # fn main() -> rdma_cm::Result<()> {
/// let (tell, hear) = std::sync::mpsc::channel();
/// let courier = rdma_cm::dispatcher::Courier::new()?;
/// courier.run_soon(move || tell.send("flushed").unwrap());
/// assert_eq!(hear.recv(), Ok("flushed"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Courier(Arc<Queue>);

impl Courier {
    /// How long a job waits.
    pub const DELAY: Duration = Duration::from_micros(200);

    /// Starts the thread, unless it is running. It waits only for another call that is doing so.
    ///
    /// # Errors
    ///
    /// [`Error::Os`](crate::Error::Os) if the process has run out of threads.
    pub fn new() -> Result<Self> {
        static RUNNING: Mutex<Weak<Queue>> = Mutex::new(Weak::new());
        static FIRST_USER: LazyLock<Process> = LazyLock::new(Process::current);
        let mut running = match FIRST_USER.is_current() {
            true => Some(lock(&RUNNING)),
            // A forked child may have inherited the lock, and a second thread does no harm.
            false => RUNNING.try_lock().ok(),
        };
        let queue = running.as_ref().and_then(|running| running.upgrade());
        if let Some(queue) = queue.filter(|queue| queue.process().is_current()) {
            return Ok(Self(queue));
        }
        let (queue, jobs) = mpsc::channel();
        let thread = thread::Builder::new().name("rdma-courier".into());
        without_signals(|| thread.spawn(|| work(jobs))).during("start a background thread")?;
        let queue = Arc::new(ProcessBound::new(queue));
        if let Some(running) = &mut running {
            **running = Arc::downgrade(&queue);
        }
        Ok(Self(queue))
    }

    /// Has `job` run after [`DELAY`](Self::DELAY), even if this is dropped first. Never blocks.
    ///
    /// The job must neither block nor fork, since all others wait behind it. A courier that was
    /// inherited through `fork` drops it.
    pub fn run_soon(&self, job: impl FnOnce() + Send + 'static) {
        if self.0.process().is_current() {
            // The thread outlives the queue, so this cannot fail.
            let _ = self.0.send((Instant::now() + Self::DELAY, Box::new(job)));
        }
    }
}

fn work(jobs: mpsc::Receiver<Job>) {
    for (due, job) in jobs {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let _ = without_fork(|| guarded(job));
    }
}

impl fmt::Debug for Courier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Courier")
    }
}
