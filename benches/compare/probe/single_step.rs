//! Counting instructions exactly, with the processor's trap flag. It works under emulation too.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use anyhow::Result;

static STEPS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static ACCOUNT: AtomicUsize = AtomicUsize::new(0);

/// Counts what follows in `account`, which is 0 or 1. This is itself one instruction.
#[inline(always)]
pub fn charge(account: usize) {
    // SAFETY: only this thread and its signal handler use it. Being volatile keeps it in place.
    unsafe { ACCOUNT.as_ptr().write_volatile(account) };
}

/// How many instructions this thread runs in `work`, for each account.
#[cfg(target_arch = "x86_64")]
pub fn count_instructions(work: impl FnOnce()) -> Result<[u64; 2]> {
    use std::arch::asm;

    extern "C" fn step(_: libc::c_int) {
        STEPS[ACCOUNT.load(Relaxed)].fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only touches atomics, and the flag only makes the kernel call it.
    unsafe {
        libc::signal(libc::SIGTRAP, step as *const () as libc::sighandler_t);
        asm!("pushfq", "or qword ptr [rsp], 0x100", "popfq");
    }
    work();
    // SAFETY: it clears that flag again.
    unsafe { asm!("pushfq", "and qword ptr [rsp], ~0x100", "popfq") };
    Ok(STEPS.each_ref().map(|steps| steps.swap(0, Relaxed)))
}

#[cfg(not(target_arch = "x86_64"))]
pub fn count_instructions(_: impl FnOnce()) -> Result<[u64; 2]> {
    anyhow::bail!("counting instructions needs x86-64")
}
