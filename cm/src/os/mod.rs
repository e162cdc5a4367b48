//! The few operating-system pieces that every layer shares.

mod alarm;
mod errand;
#[allow(unsafe_code)]
mod fork;
#[allow(unsafe_code)]
mod mask;
mod signal;

pub(crate) use alarm::Alarm;
pub(crate) use errand::Errand;
pub(crate) use fork::{Process, ProcessBound, ProcessFlag, without_fork};
pub(crate) use mask::without_signals;
pub(crate) use signal::Signal;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::error::Result;

/// Locks through poison: teardown must still run after a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `OnceLock::get_or_try_init`, which is not stable.
pub(crate) fn get_or_try_init<T>(
    cell: &OnceLock<T>,
    make: impl FnOnce() -> Result<T>,
) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = make()?;
    Ok(cell.get_or_init(|| value))
}
