//! A mutex that a thread can poll under without starving the others.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

/// Locks through poison: a connection must still end after a panic.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Lock<T> {
    mutex: Mutex<T>,
    /// The threads that are waiting for it. This is only a hint.
    waiting: AtomicUsize,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self {
            mutex: Mutex::new(value),
            waiting: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        match self.mutex.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => self.wait(),
        }
    }

    /// Whether another thread has it or wants it.
    pub fn is_busy(&self) -> bool {
        self.waiting.load(Relaxed) > 0
            || matches!(self.mutex.try_lock(), Err(TryLockError::WouldBlock))
    }

    pub fn into_inner(self) -> T {
        (self.mutex.into_inner()).unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    fn wait(&self) -> MutexGuard<'_, T> {
        self.waiting.fetch_add(1, Relaxed);
        let guard = lock(&self.mutex);
        self.waiting.fetch_sub(1, Relaxed);
        guard
    }
}
