//! Telling a forked child from its parent without a system call.
//!
//! A child shares the parent's descriptors, so its destructors would tear down the parent's
//! connections, and it may have inherited a lock in the locked state.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::Duration;

use crate::error::{Error, Result};

static GENERATION: AtomicU32 = AtomicU32::new(0);
/// Held by a fork, or by a job that none may interrupt.
static GATE: AtomicBool = AtomicBool::new(false);

extern "C" fn close_gate() {
    while GATE.swap(true, Acquire) {
        thread::sleep(Duration::from_micros(20));
    }
}

extern "C" fn open_gate() {
    GATE.store(false, Release);
}

/// The process that made an object. In any other, the object must be left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Process(u32);

impl Process {
    pub(crate) fn current() -> Self {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Relaxed);
            open_gate();
        }
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the handlers only touch atomics and sleep, which is async-signal-safe.
            unsafe { libc::pthread_atfork(Some(close_gate), Some(open_gate), Some(in_child)) };
        });
        Self(GENERATION.load(Relaxed))
    }

    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == GENERATION.load(Relaxed)
    }

    #[inline]
    pub(crate) fn check(self) -> Result<()> {
        #[cold]
        fn inherited() -> Error {
            Error::invalid("this object belongs to the parent process; open a new one after fork")
        }
        if self.is_current() {
            Ok(())
        } else {
            Err(inherited())
        }
    }
}

/// Runs `job`, which must not panic, while any `fork` waits. A child so never sees it half done.
/// That holds from the first call of [`Process::current`].
pub(crate) fn without_fork<T>(job: impl FnOnce() -> T) -> T {
    close_gate();
    let outcome = job();
    open_gate();
    outcome
}

/// A flag that reads as clear in a forked child, so that one comparison tells both.
pub(crate) struct ProcessFlag(AtomicU32);

impl ProcessFlag {
    // No process has these generations.
    const NEW: u32 = u32::MAX;
    const CLEARED: u32 = u32::MAX - 1;

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        Process(self.0.load(Relaxed)).is_current()
    }

    /// Sets it in `process`, unless it has ever been cleared.
    pub(crate) fn set(&self, process: Process) {
        let _ = (self.0).compare_exchange(Self::NEW, process.0, Relaxed, Relaxed);
    }

    pub(crate) fn clear(&self) {
        self.0.store(Self::CLEARED, Relaxed);
    }
}

impl Default for ProcessFlag {
    fn default() -> Self {
        Self(AtomicU32::new(Self::NEW))
    }
}

/// A value that a forked child leaks instead of dropping.
pub(crate) struct ProcessBound<T> {
    value: ManuallyDrop<T>,
    process: Process,
}

impl<T> ProcessBound<T> {
    pub(crate) fn new(value: T) -> Self {
        let (value, process) = (ManuallyDrop::new(value), Process::current());
        Self { value, process }
    }

    #[inline]
    pub(crate) fn process(&self) -> Process {
        self.process
    }
}

impl<T> Deref for ProcessBound<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for ProcessBound<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if self.process.is_current() {
            // SAFETY: the value is never used again.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}
