//! Async forms of the blocking calls, for tokio. Needs the feature `tokio`.
//!
//! No call here blocks the runtime, drops included, and each future says what dropping it does.
//! The runtime needs its I/O driver, but no timer: for a timeout, wrap a call in tokio's own.
//! [`Spin`](crate::Spin) and [`Canceller`](crate::Canceller) have no effect on these waits.
//!
//! ```
//! use rdma_cm::Config;
//! use rdma_cm::tokio::{Connector, Listener};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
//! let config = Config::default();
//! # let config = config.provider(rdma_cm::Provider::Soft);
//! let listener = Listener::bind("127.0.0.1:0", &config).await?;
//! let address = listener.local_addr();
//!
//! tokio::spawn(async move {
//!     let mut request = listener.get_request().await?;
//!     request.post_recv(request.alloc(4096)?)?;
//!     let mut endpoint = request.accept().await?;
//!     let message = endpoint.get_recv_completion().await?;
//!     endpoint.send(message.data()).await?;
//!     endpoint.disconnect().await
//! });
//!
//! let mut connector = Connector::resolve(address, &config).await?;
//! connector.post_recv(connector.alloc(4096)?)?;
//! let mut endpoint = connector.connect().await?;
//! endpoint.send(b"ping").await?;
//! assert_eq!(endpoint.get_recv_completion().await?.data(), b"ping");
//! # Ok(()) }) }
//! ```
//!
//! The posts, and the other calls that never block, are the same as on the blocking types.
//! [`Registered`] and [`unblock`] are there to build further async layers with.

#[macro_use]
mod forward;

mod address;
mod blocking;
mod endpoint;
#[allow(unsafe_code)]
mod registered;
mod setup;

pub use address::ToOwnedAddrs;
pub use blocking::unblock;
pub use endpoint::{Endpoint, RecvHalf, SendHalf};
pub use registered::Registered;
pub use setup::{ConnectRequest, Connector, Listener};
