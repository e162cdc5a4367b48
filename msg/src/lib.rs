//! Whole messages of any size over RDMA, as easy as a socket.
//!
//! Messages arrive whole, once and in order. There are no buffers to register or post, and a
//! sender never outruns its receiver. It runs wherever [`rdma_cm`] does, which includes machines
//! with no RDMA device.
//!
//! ```
//! # fn main() -> rdma_msg::Result<()> {
//! # let config = rdma_msg::Config::default().provider(rdma_msg::Provider::Soft);
//! let listener = rdma_msg::Listener::bind_with("127.0.0.1:0", &config)?;
//! let address = listener.local_addr();
//!
//! let server = std::thread::spawn(move || {
//!     let mut connection = listener.accept()?;
//!     while let Some(message) = connection.recv()? {
//!         connection.send(message)?;
//!     }
//!     connection.close()
//! });
//!
//! let mut connection = rdma_msg::connect_with(address, &config)?;
//! connection.send("ping")?;
//! assert_eq!(connection.recv()?.unwrap(), "ping");
//! connection.close()?;
//! # server.join().unwrap() }
//! ```
//!
//! Each blocking call has a `_timeout` form and a `try_` form. A `try_` call that would have to wait
//! gives [`Error::WouldBlock`], not `None` as in [`rdma_cm`]: here `None` is the peer's finish.
//!
//! # Bursts
//!
//! A lone message, a request or a reply goes to the device before [`send`](Connection::send)
//! returns. But once more than eight in a row, of up to 4 KiB each, come faster than the device
//! takes them, further ones are gathered to share work requests. They leave when that is full, when
//! the connection waits or is flushed, and otherwise from a background thread that is due 200 µs
//! after the first. So none depends on a later call, as long as the process lives: close or drop a
//! connection before [`exit`](std::process::exit). That one thread starts with the process's first
//! burst, and sleeps without a timer between bursts.
//!
//! # Memory
//!
//! An idle connection pins 16 KiB, or 20 KiB on siw.
//! A busy one takes more as the size of its messages demands, up
//! to about 20 MiB, and gives it back after a quiet second if both ends are in a call. All
//! connections together take at most half of `ulimit -l` for that, and carry on more slowly when
//! they cannot have it.
//!
//! # The layers
//!
//! | Folder | Job | Public types |
//! |---|---|---|
//! | [`serve`], `tokio` | Many connections on few threads | [`Listener::serve`], and async forms with the feature `tokio` |
//! | `setup` | The handshake | [`connect`], [`Listener`], [`Config`] |
//! | `connection` | The calls that you make; blocking ones are loops around the `try_` ones | [`Connection`], [`SendHalf`], [`RecvHalf`], [`ByteStream`] |
//! | `link` | Frames on an [`rdma_cm::Endpoint`], and the memory for them | |
//! | `protocol` | Frames, credits and the end, with no I/O and no clock | [`Stats`] |
//!
//! The repository's `docs/wire-format.md` describes the protocol.

#![forbid(unsafe_code)]

/// The hidden start of an example that has a `client` and a `server`.
macro_rules! connected {
    () => {
        r#"# let config = rdma_msg::Config::default().provider(rdma_msg::Provider::Soft);
# let listener = rdma_msg::Listener::bind_with("127.0.0.1:0", &config)?;
# let address = listener.local_addr();
# let connecting = std::thread::spawn(move || rdma_msg::connect_with(address, &config));
# #[allow(unused_mut)]
# let (mut server, mut client) = (listener.accept()?, connecting.join().unwrap()?);"#
    };
}

mod config;
mod connection;
mod error;
mod link;
mod protocol;
pub mod serve;
mod setup;
#[cfg(feature = "tokio")]
pub mod tokio;

pub use bytes::Bytes;
pub use config::Config;
pub use connection::{ByteStream, Connection, RecvHalf, SendHalf};
pub use error::{Error, Result, ReuniteError};
pub use protocol::Stats;
#[cfg(fuzzing)]
#[doc(hidden)]
pub use protocol::simulation::fuzz;
pub use rdma_cm::{self, Canceller, Interest, Provider, Spin};
pub use setup::{Listener, connect, connect_with};
