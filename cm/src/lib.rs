//! RDMA connections.
#![allow(dead_code, unused_imports)]

mod error;
mod os;
mod provider;

pub use error::{Error, Result};
pub use provider::{Capabilities, Provider, Status, Transport};
