//! Many clients on a few threads.
//!
//! [`Listener::serve`] gives each client a [`Handler`] on an [`rdma_cm::Dispatcher`]. A handler
//! runs on one thread at a time and sees its messages in order. A slow, busy or panicking one
//! affects only its own client.
//!
//! ```
//! use std::time::Duration;
//! use rdma_msg::serve::Client;
//!
//! # fn main() -> rdma_msg::Result<()> {
//! # let config = rdma_msg::Config::default().provider(rdma_msg::Provider::Soft);
//! let listener = rdma_msg::Listener::bind_with("127.0.0.1:0", &config)?;
//! let server = listener.serve(2, |_| |message, client: &mut Client| client.send(message))?;
//!
//! let mut connection = rdma_msg::connect_with(server.local_addr(), &config)?;
//! connection.send("ping")?;
//! assert_eq!(connection.recv()?.unwrap(), "ping");
//! server.shutdown(Duration::from_secs(1));
//! # Ok(()) }
//! ```
//!
//! # Three ways to send
//!
//! None of them blocks, and none lets a client that does not read use up the server's memory.
//!
//! | Through | For | While the client does not read |
//! |---|---|---|
//! | [`Client`] | a reply from the handler | its further messages are not handled |
//! | [`Deferred`] | a reply that comes later, from anywhere | likewise |
//! | [`Handle`] | news that it did not ask for | sends fail past [a bound](crate::Config::push_backlog) |

mod client;
mod gate;
mod handle;
mod mailbox;
mod served;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rdma_cm::Dispatcher;

pub use client::Client;
pub use handle::{Deferred, Handle};

use crate::{Bytes, Error, Listener, Result};
use gate::{Gate, Status};

/// Serves one client. A closure that takes a message and the [`Client`] is a handler.
///
/// A call may take its time, but it holds one of the server's threads meanwhile: use
/// [`Client::defer`] for long work. An error [aborts](Client::abort) the connection.
///
/// ```
/// use rdma_msg::serve::{Client, Handler};
/// use rdma_msg::{Bytes, Result};
///
/// struct Total(usize);
///
/// impl Handler for Total {
///     fn on_message(&mut self, message: Bytes, _: &mut Client) -> Result<()> {
///         self.0 += message.len();
///         Ok(())
///     }
///
///     fn on_finish(&mut self, client: &mut Client) -> Result<()> {
///         client.close();
///         client.send(format!("{} bytes", self.0))
///     }
/// }
///
/// # let config = rdma_msg::Config::default().provider(rdma_msg::Provider::Soft);
/// # let listener = rdma_msg::Listener::bind_with("127.0.0.1:0", &config)?;
/// let server = listener.serve(1, |_| Total(0))?;
/// let mut connection = rdma_msg::connect_with(server.local_addr(), &config)?;
/// connection.send("four")?;
/// connection.finish()?;
/// assert_eq!(connection.recv()?.unwrap(), "4 bytes");
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[allow(unused_variables, clippy::missing_errors_doc)]
pub trait Handler: Send + 'static {
    /// A message has arrived.
    fn on_message(&mut self, message: Bytes, client: &mut Client) -> Result<()>;

    /// The client has [finished](crate::Connection::finish) sending. By default this
    /// [closes](Client::close) the connection.
    fn on_finish(&mut self, client: &mut Client) -> Result<()> {
        client.close();
        Ok(())
    }

    /// The server is shutting down, and the messages that had arrived have been handled. By
    /// default this [closes](Client::close) the connection.
    fn on_shutdown(&mut self, client: &mut Client) -> Result<()> {
        client.close();
        Ok(())
    }

    /// The connection is over. This comes exactly once, and last.
    ///
    /// `Ok` means that it was closed and that the client's device has every message. An error is
    /// the connection's, such as [`Error::CutOff`], or the handler's own, or
    /// [`Closed`](rdma_cm::Error::Closed) after an abort, or [`Panicked`](rdma_cm::Error::Panicked).
    fn on_close(&mut self, outcome: Result<()>) {}
}

impl<F: FnMut(Bytes, &mut Client) -> Result<()> + Send + 'static> Handler for F {
    fn on_message(&mut self, message: Bytes, client: &mut Client) -> Result<()> {
        self(message, client)
    }
}

impl Listener {
    /// Serves clients on `threads` new threads, up to the
    /// [connection limit](crate::Config::max_connections), and returns at once: see
    /// [`serve`](crate::serve).
    ///
    /// `factory` makes each client's handler, on one of those threads. It may already send.
    ///
    /// # Errors
    ///
    /// [`Error::Transport`] with an error of [`Dispatcher::new`].
    pub fn serve<H: Handler>(
        self,
        threads: usize,
        factory: impl Fn(&mut Client) -> H + Send + Sync + 'static,
    ) -> Result<Server> {
        let (dispatcher, address) = (Dispatcher::new(threads)?, self.local_addr());
        let status = Arc::new(Status::default());
        let gate = Gate::new(self, Arc::new(factory), status.clone());
        dispatcher.registry().add_source(gate)?;
        Ok(Server {
            dispatcher,
            address,
            status,
        })
    }
}

/// A running server: see [the example](self).
///
/// Dropping it is a [`shutdown`](Self::shutdown) with a grace of one second.
#[derive(Debug)]
#[must_use = "dropping a server stops it"]
pub struct Server {
    dispatcher: Dispatcher,
    address: SocketAddr,
    status: Arc<Status>,
}

impl Server {
    /// The address that it listens at.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// How many clients are connected.
    pub fn connections(&self) -> usize {
        self.status.connections()
    }

    /// Blocks for as long as the server accepts clients, and returns what broke its listener,
    /// such as the device's removal.
    pub fn wait(&self) -> Error {
        self.status.failure.wait().clone()
    }

    /// Stops listening, handles the messages that have arrived, and [closes](Client::close) each
    /// connection. It blocks until that is done or `grace` has passed, and then aborts those that
    /// remain. Returns whether none had to be.
    ///
    /// When it returns, every [`on_close`](Handler::on_close) has run.
    pub fn shutdown(self, grace: Duration) -> bool {
        self.dispatcher.shutdown(grace)
    }
}
