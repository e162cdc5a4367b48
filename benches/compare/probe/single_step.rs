//! Counting instructions exactly, with the processor's trap flag. It works under emulation too.

use anyhow::Result;

/// How many instructions this thread runs in `work`.
#[cfg(target_arch = "x86_64")]
pub fn count_instructions(work: impl FnOnce()) -> Result<u64> {
    use std::arch::asm;
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    static STEPS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn step(_: libc::c_int) {
        STEPS.fetch_add(1, SeqCst);
    }
    // SAFETY: the handler only touches an atomic, and the flag only makes the kernel call it.
    unsafe {
        libc::signal(libc::SIGTRAP, step as *const () as libc::sighandler_t);
        asm!("pushfq", "or qword ptr [rsp], 0x100", "popfq");
    }
    work();
    // SAFETY: it clears that flag again.
    unsafe { asm!("pushfq", "and qword ptr [rsp], ~0x100", "popfq") };
    Ok(STEPS.swap(0, SeqCst))
}

#[cfg(not(target_arch = "x86_64"))]
pub fn count_instructions(_: impl FnOnce()) -> Result<u64> {
    anyhow::bail!("counting instructions needs x86-64")
}
