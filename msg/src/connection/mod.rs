//! The public calls. Each is a step of the one [`Core`], or a loop of steps and waits.

#[macro_use]
mod methods;
#[macro_use]
mod send_methods;

mod blocking;
mod burst;
mod core;
mod halves;
mod keeper;
mod lock;
mod stream;
mod whole;

pub use halves::{RecvHalf, SendHalf};
pub use stream::ByteStream;
pub use whole::Connection;

pub(crate) use self::core::Core;
#[cfg(feature = "tokio")]
pub(crate) use blocking::Driver;
pub(crate) use lock::lock;
#[cfg(feature = "tokio")]
pub(crate) use methods::move_into;
