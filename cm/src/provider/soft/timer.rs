//! Deadlines.

use std::time::{Duration, Instant};

pub(super) use crate::os::Alarm;

/// As good as never, and safe to add to any `Instant`.
const FOREVER: Duration = Duration::from_secs(1 << 30);

/// The instant `delay` from now, however long a user made that.
pub(super) fn after(delay: Duration) -> Instant {
    Instant::now() + delay.min(FOREVER)
}
