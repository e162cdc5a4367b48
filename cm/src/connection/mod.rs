//! An established connection, whole or in halves.
//!
//! An optimised build compiles the commonest posts and completions into their callers. A call
//! would add two thirds to our instructions, mostly in moving results through memory.

#[macro_use]
mod common_methods;
#[macro_use]
mod recv_methods;
#[macro_use]
mod send_methods;

mod calls;
mod closing;
mod endpoint;
mod halves;

pub use endpoint::Endpoint;
pub use halves::{RecvHalf, SendHalf};
