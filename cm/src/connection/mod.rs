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
mod steps;

pub use endpoint::Endpoint;
pub use halves::{RecvHalf, SendHalf};
