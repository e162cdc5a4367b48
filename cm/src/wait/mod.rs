//! Waiting. `machine` is the algorithm; the rest connects it to queues, clocks and descriptors.

mod canceller;
#[allow(unsafe_code)]
mod descriptor;
mod goal;
mod interest;
mod machine;
mod sleep;
mod spin;
mod spin_policy;
mod turn;
mod waiter;

pub use canceller::Canceller;
pub(crate) use goal::{Goal, Limit};
pub use interest::Interest;
pub(crate) use machine::Arm;
pub(crate) use sleep::{deadline_after, sleep};
pub use spin::Spin;
pub use spin_policy::SpinPolicy;
pub(crate) use waiter::{Queues, Waiter};
