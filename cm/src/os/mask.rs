//! Keeps the application's signals away from our threads.

use std::{mem, ptr};

/// Runs `spawn` so that a thread which it starts takes none of the application's signals.
pub(crate) fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: a `sigset_t` is plain bits, and these calls touch only the two sets.
    let previous = unsafe {
        let (mut all, mut previous) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        previous
    };
    let result = spawn();
    // SAFETY: `previous` is the mask that the call above gave back.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut()) };
    result
}
