//! RDMA connections, registered memory, and waits that never lose a wake-up or hang on a peer
//! that has left.
//!
//! The same program runs on InfiniBand, RoCE and iWARP devices through librdmacm, and on a machine
//! with none through a built-in iWARP over TCP: see [`Provider`]. Linux only.
//!
//! ```
//! use rdma_cm::{Config, Connector, Listener};
//!
//! # fn main() -> rdma_cm::Result<()> {
//! let config = Config::default();
//! # let config = config.provider(rdma_cm::Provider::Soft);
//! let listener = Listener::bind("127.0.0.1:0", &config)?;
//! let address = listener.local_addr();
//!
//! let server = std::thread::spawn(move || {
//!     let mut request = listener.get_request()?;
//!     request.post_recv(request.alloc(4096)?)?;
//!     let mut endpoint = request.accept()?;
//!     let message = endpoint.get_recv_completion()?;
//!     endpoint.send(message.data())?;
//!     endpoint.disconnect()
//! });
//!
//! let mut connector = Connector::resolve(address, &config)?;
//! connector.post_recv(connector.alloc(4096)?)?;
//! let mut endpoint = connector.connect()?;
//! endpoint.send(b"ping")?;
//! assert_eq!(endpoint.get_recv_completion()?.data(), b"ping");
//! # server.join().unwrap() }
//! ```
//!
//! # The layers
//!
//! | Folder | Job | Public types |
//! |---|---|---|
//! | [`dispatcher`], `tokio` | Many connections on few threads | [`Dispatcher`], and async forms with the feature `tokio` |
//! | `setup` | From an address to a connection | [`Config`], [`Listener`], [`ConnectRequest`], [`Connector`] |
//! | `connection` | The calls that you make, and how a connection ends | [`Endpoint`], [`SendHalf`], [`RecvHalf`] |
//! | `wait` | Poll, arm, poll again, sleep | [`Spin`], [`Interest`], [`Canceller`] |
//! | `queue` | Counts requests, and owns memory while the device has it | [`SendCompletion`], [`RecvCompletion`], [`SharedReceiveQueue`] |
//! | `memory` | Registered memory that safe code cannot misuse | [`Domain`], [`Buffer`], [`SharedBuffer`], [`Region`], [`RemoteSlice`] |
//! | `provider` | librdmacm and libibverbs, or iWARP over TCP | [`Provider`], [`Device`], [`Capabilities`] |
//!
//! To find the counterpart of a C function, search these pages for its name.
//!
//! # Blocking
//!
//! A call that waits for the peer says so, and one that says nothing does not. A wait can be given
//! a time limit, stops for a [`Canceller`], and ends when the peer leaves. Its `try_` form returns
//! `None`, `false` or [`Error::QueueFull`] instead of waiting. Dropping a connection waits
//! for its unfinished sends, for up to [`Config::linger`].
//!
//! # Building a layer on it
//!
//! rdma-msg uses only what is public here. Most programs need none of these, but a layer that does
//! its own waiting will: [`Endpoint::prepare_to_wait_until`], [`SpinPolicy`],
//! [`Endpoint::has_send_room`], [`ConnectRequest::reserve_fd`], [`dispatcher::Source`],
//! [`dispatcher::Courier`], and `tokio::Registered`.
//!
//! # Features
//!
//! | Feature | Effect |
//! |---|---|
//! | `tokio` | Adds the module `tokio`, with async forms of the blocking calls. |
//! | `rdma-sys` | Links librdmacm and libibverbs through that crate, instead of loading them at run time. The build then needs their headers, and a libclang older than 16. |
//!
//! # Fork
//!
//! A forked child may drop what it inherited, which leaves the parent's connections untouched.
//! Using them there is an error. A child started with [`std::process::Command`] inherits nothing.
//! With verbs, fork only on Linux 5.12 or newer, which gives the child its own copy of pinned pages.

#[cfg(not(target_os = "linux"))]
compile_error!("rdma-cm needs Linux");

/// The hidden start of an example: two endpoints, each with a receive of 4 KiB posted.
macro_rules! connected {
    ($($settings:tt)*) => {
        concat!("# let config = rdma_cm::Config::default()", stringify!($($settings)*), ";
# let config = config.provider(rdma_cm::Provider::Soft);
# let listener = rdma_cm::Listener::bind(\"127.0.0.1:0\", &config)?;
# let mut connector = rdma_cm::Connector::resolve(listener.local_addr(), &config)?;
# connector.post_recv(connector.alloc(4096)?)?;
# let client = std::thread::spawn(|| connector.connect());
# let mut request = listener.get_request()?;
# request.post_recv(request.alloc(4096)?)?;
# let mut server = request.accept()?;
# let mut client = client.join().unwrap()?;")
    };
}

mod config;
mod connection;
mod device;
pub mod dispatcher;
mod error;
mod memory;
mod os;
mod provider;
mod queue;
pub mod raw;
mod setup;
#[cfg(feature = "tokio")]
pub mod tokio;
mod wait;

pub use bytes::{BufMut, Bytes};
pub use config::Config;
pub use connection::{Endpoint, RecvHalf, SendHalf};
pub use device::{Device, devices};
pub use dispatcher::Dispatcher;
pub use error::{Error, Result};
pub use memory::{Access, Buffer, Domain, Region, RemoteSlice, SharedBuffer};
#[cfg(fuzzing)]
#[doc(hidden)]
pub use provider::soft::fuzz;
pub use provider::{Capabilities, Provider, Status, Transport};
pub use queue::{
    Payload, PostError, QueueStats, RecvCompletion, Route, SendCompletion, SendOptions,
    SharedReceiveQueue, Stats, WorkId,
};
pub use setup::{ConnectRequest, Connector, Listener};
pub use wait::{Canceller, Interest, Spin, SpinPolicy};
