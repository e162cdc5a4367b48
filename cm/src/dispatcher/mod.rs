//! Many connections on a few threads.
//!
//! A [`Dispatcher`] gives each [`Endpoint`] a [`Handler`], and promises this:
//!
//! - A handler runs on one thread at a time, and sees its completions in order.
//! - Any idle thread takes any ready connection, so a slow handler holds up only its own thread.
//! - A busy connection yields after 32 steps or a few milliseconds, and goes to the back of the
//!   line. An idle one costs nothing.
//! - A handler that panics loses its own connection and no other.
//! - [`Handler::on_close`] runs exactly once, however the connection ends.
//!
//! ```
//! use std::time::Duration;
//! use rdma_cm::dispatcher::{Handler, Turn};
//! use rdma_cm::{Config, Connector, Dispatcher, Endpoint, Listener, RecvCompletion, Result};
//!
//! struct Echo;
//!
//! impl Handler for Echo {
//!     fn on_recv(&mut self, to: &mut Endpoint, message: RecvCompletion, _: &Turn) -> Result<()> {
//!         to.try_send(message.data())?;
//!         to.post_recv(message.into_buffer())?;
//!         Ok(())
//!     }
//! }
//!
//! # fn main() -> Result<()> {
//! let config = Config::default();
//! # let config = config.provider(rdma_cm::Provider::Soft);
//! let listener = Listener::bind("127.0.0.1:0", &config)?;
//! let address = listener.local_addr();
//!
//! let dispatcher = Dispatcher::new(2)?;
//! dispatcher.listen(listener, |mut request, registry| {
//!     // With two receives, one is posted while the other is being answered.
//!     request.post_recv(request.alloc(4096)?)?;
//!     request.post_recv(request.alloc(4096)?)?;
//!     registry.add(request.accept_nowait(&[])?, Echo).map(drop)
//! })?;
//!
//! let mut connector = Connector::resolve(address, &config)?;
//! connector.post_recv(connector.alloc(4096)?)?;
//! let mut client = connector.connect()?;
//! client.send(b"ping")?;
//! assert_eq!(client.get_recv_completion()?.data(), b"ping");
//! dispatcher.shutdown(Duration::from_secs(1));
//! # Ok(()) }
//! ```
//!
//! Anything else that has a descriptor can share the threads as a [`Source`].
//!
//! # How it works
//!
//! Every descriptor is in one epoll set, by edge. Neither epoll nor re-arming a completion queue
//! keeps a second thread out, so `scheduler` does: an edge during a turn only earns another turn.
//! That saves the system call that `EPOLLONESHOT` would take after each turn. `scheduler` does no
//! I/O, and a test takes it through every interleaving of up to three threads.
//!
//! While 16 or more connections are busy, they are [polled in turn](Turn::keeps_polling) and not
//! armed, so on verbs a request costs no system call but its reply's post.

mod acceptor;
mod courier;
#[cfg(test)]
mod explore;
mod handle;
mod handler;
mod pause;
mod scheduler;
mod source;
mod timers;
mod worker;

use std::convert::Infallible;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, mem};

pub use courier::Courier;
pub use handle::{Handle, Registry};
pub use handler::Handler;
pub use source::{Exit, Next, Source, Turn};

use crate::error::{During, within};
use crate::os::lock;
use crate::{ConnectRequest, Endpoint, Error, Listener, Result};
use acceptor::Acceptor;
use scheduler::Reasons;
use worker::Shared;

const MAX_THREADS: u64 = 4096;
const GRACE_ON_DROP: Duration = Duration::from_secs(1);

/// Runs N threads over M connections: see the [module](self).
///
/// Dropping it is a [`shutdown`](Self::shutdown) with a grace of one second.
#[must_use = "dropping a dispatcher stops it"]
pub struct Dispatcher {
    shared: Arc<Shared>,
    registry: Registry,
    threads: Vec<JoinHandle<()>>,
    /// Each thread holds a sender, so this disconnects when the last one has finished.
    finished: Mutex<mpsc::Receiver<Infallible>>,
}

impl Dispatcher {
    /// Starts `threads` threads.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] for none, [`Error::TooLarge`] for over 4,096, and [`Error::Os`] if
    /// the process has run out of threads or descriptors.
    pub fn new(threads: usize) -> Result<Self> {
        if threads == 0 {
            return Err(Error::invalid("a dispatcher needs at least one thread"));
        }
        within("the number of threads", threads as u64, MAX_THREADS)?;
        let shared = Arc::new(Shared::new()?);
        let (running, finished) = mpsc::channel();
        let mut dispatcher = Self {
            registry: Registry::new(&shared),
            shared,
            threads: Vec::new(),
            finished: Mutex::new(finished),
        };
        let started = (0..threads).try_for_each(|_| {
            let (shared, running) = (dispatcher.shared.clone(), running.clone());
            let thread = thread::Builder::new().name("rdma-dispatch".into());
            let thread = thread.spawn(move || {
                let _running = running;
                shared.work();
            });
            thread.map(|thread| dispatcher.threads.push(thread))
        });
        drop(running);
        started.during("start a dispatcher thread")?;
        Ok(dispatcher)
    }

    /// Hands `endpoint` to `handler`: see [`Registry::add`].
    ///
    /// # Errors
    ///
    /// As `Registry::add`.
    pub fn add(&self, endpoint: Endpoint, handler: impl Handler) -> Result<Handle> {
        self.registry.add(endpoint, handler)
    }

    /// Gives each of `listener`'s requests to `on_request`, which must not block. It usually posts
    /// receives, calls [`accept_nowait`](ConnectRequest::accept_nowait) and adds the endpoint. If
    /// it fails or panics, that is logged and costs only the one client.
    ///
    /// # Errors
    ///
    /// As [`Registry::add`].
    pub fn listen(
        &self,
        listener: Listener,
        on_request: impl FnMut(ConnectRequest, &Registry) -> Result<()> + Send + 'static,
    ) -> Result<Handle> {
        self.registry.add_source(Acceptor {
            listener,
            on_request,
        })
    }

    /// A way to add connections and other sources from anywhere, handlers included.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// How many connections and other sources have been added and have not yet closed.
    pub fn sources(&self) -> usize {
        self.shared.sources()
    }

    /// Refuses new sources, tells each of the others to finish, and blocks until they have or
    /// `grace` has passed. Those that remain are then aborted. Returns whether none had to be.
    ///
    /// When it returns, every close callback has run and the threads are gone, so it also waits
    /// for a handler that is in the middle of a call.
    pub fn shutdown(mut self, grace: Duration) -> bool {
        self.stop(grace)
    }

    fn stop(&mut self, grace: Duration) -> bool {
        let threads = mem::take(&mut self.threads);
        if threads.is_empty() || !self.shared.is_ours() {
            // A forked child has none of the threads, and must leave the connections alone.
            mem::forget(threads);
            return true;
        }
        // A handler cannot wait for its own turn to end.
        let current = thread::current().id();
        if threads.iter().any(|thread| thread.thread().id() == current) {
            self.shared.stop(Reasons::ABORT);
            return false;
        }
        self.shared.stop(Reasons::SHUTDOWN);
        let _ = lock(&self.finished).recv_timeout(grace);
        let in_time = self.shared.sources() == 0;
        self.shared.stop(Reasons::ABORT);
        let joined = threads.into_iter().map(JoinHandle::join);
        joined.fold(in_time, |clean, thread| clean && thread.is_ok())
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.stop(GRACE_ON_DROP);
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (threads, sources) = (self.threads.len(), self.sources());
        write!(f, "Dispatcher({threads} threads over {sources} sources)")
    }
}
