//! An established connection, whole or in halves.

#[macro_use]
mod common_methods;
#[macro_use]
mod recv_methods;
#[macro_use]
mod send_methods;

mod calls;
mod endpoint;
mod halves;
#[allow(unsafe_code)]
mod shortcut;
mod state;
mod steps;

pub use endpoint::Endpoint;
pub use halves::{RecvHalf, SendHalf};
pub(crate) use state::{Connection, FLUSH_BOUND};
