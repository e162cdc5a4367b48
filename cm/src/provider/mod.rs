//! The small interface between the public types and a transport.
//!
//! It has the shape of rdma_cm and verbs. The layer above does the waiting, counts the queues,
//! owns the buffers, checks arguments against [`Capabilities`] and records why a connection
//! ended, so a provider does none of that. The layer above also never uses or drops a
//! [`Link`], [`Listener`] or [`Registration`] in a forked child.

mod capabilities;
mod choice;
#[allow(unsafe_code)]
mod interface;
mod options;
pub(crate) mod soft;
mod status;
pub(crate) mod verbs;
mod watch;
mod work;

pub use capabilities::{Capabilities, Transport};
pub use choice::Provider;
pub(crate) use choice::kernel_has_devices;
pub(crate) use interface::*;
pub(crate) use options::*;
pub use status::Status;
pub(crate) use watch::*;
pub(crate) use work::*;
