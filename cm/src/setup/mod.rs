//! Connection set-up. Each step is a type that the next step consumes.

#[macro_use]
mod pending;

mod address;
mod backlog;
mod blocking;
mod connector;
mod listener;
mod request;

pub use connector::Connector;
pub use listener::Listener;
pub use request::ConnectRequest;
