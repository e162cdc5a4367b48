//! The few operating-system pieces that every layer shares.

#[allow(unsafe_code)]
mod fork;
mod signal;

pub(crate) use fork::Process;
pub(crate) use signal::Signal;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks through poison: teardown must still run after a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
