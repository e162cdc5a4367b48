//! The send and receive queues: they count requests, and own memory while a device has it.

mod completion;
mod connection;
mod cq;
mod keepalive;
mod ledger;
mod payload;
mod post_error;
#[allow(unsafe_code)]
mod recv;
mod requests;
#[allow(unsafe_code)]
mod ring;
#[allow(unsafe_code)]
mod send;
#[allow(unsafe_code)]
mod shared;
#[allow(unsafe_code)]
mod shortcut;
mod sink;
mod stats;

pub use completion::{RecvCompletion, SendCompletion, WorkId};
pub(crate) use connection::Connection;
pub(crate) use cq::{CompletionQueue, Readiness};
pub(crate) use keepalive::next_check;
pub use payload::Payload;
pub use post_error::PostError;
pub(crate) use recv::RecvQueue;
pub use requests::{Route, SendOptions};
pub(crate) use send::{RESERVED_SLOTS, SendQueue};
pub use shared::SharedReceiveQueue;
pub(crate) use sink::Sink;
pub use stats::{QueueStats, Stats};
