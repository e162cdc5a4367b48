//! The public calls. Each is a step of the one [`Core`], or a loop of steps and waits.

#[macro_use]
mod methods;

mod blocking;
mod core;
mod halves;
mod lock;
mod stream;
mod whole;

pub use halves::{RecvHalf, SendHalf};
pub use stream::ByteStream;
pub use whole::Connection;

pub(crate) use self::core::Core;
#[cfg(feature = "tokio")]
pub(crate) use blocking::Driver;
