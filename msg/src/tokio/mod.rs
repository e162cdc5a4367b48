//! Async forms of the blocking calls, for tokio. Needs the feature `tokio`.
//!
//! No call here blocks the runtime, drops included, and each future says what dropping it does.
//! The runtime needs its I/O driver, but no timer: for a timeout, wrap a call in tokio's own.
//!
//! ```
//! use rdma_msg::tokio::{Listener, connect_with};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
//! # let config = rdma_msg::Config::default().provider(rdma_msg::Provider::Soft);
//! let listener = Listener::bind_with("127.0.0.1:0", &config).await?;
//! let address = listener.local_addr();
//!
//! tokio::spawn(async move {
//!     let mut connection = listener.accept().await?;
//!     while let Some(message) = connection.recv().await? {
//!         connection.send(message).await?;
//!     }
//!     connection.close().await
//! });
//!
//! let mut connection = connect_with(address, &config).await?;
//! connection.send("ping").await?;
//! assert_eq!(connection.recv().await?.unwrap(), "ping");
//! connection.close().await?;
//! # Ok(()) }) }
//! ```
//!
//! A [`Connection`] is also a `Stream` and a `Sink` of [`Bytes`](crate::Bytes), and a
//! [`ByteStream`] is `AsyncRead` and `AsyncWrite`. One task may read while another writes.

mod connection;
mod duplex;
mod setup;
mod stream;

pub use connection::{Connection, RecvHalf, SendHalf};
pub use rdma_cm::tokio::ToOwnedAddrs;
pub use setup::{Listener, connect, connect_with};
pub use stream::ByteStream;
