//! A thread that pesters the connections' threads with signals, and finds those that hang.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, panic, process, ptr, thread};

use anyhow::{Result, ensure};
use rustix::thread::gettid;

use crate::script::Plan;

struct Watched {
    plan: Plan,
    moved: Arc<AtomicBool>,
    last_moved: Instant,
}

/// By thread id.
static WATCHED: Mutex<BTreeMap<i32, Watched>> = Mutex::new(BTreeMap::new());
static IS_CLIENT: AtomicBool = AtomicBool::new(false);

thread_local! {
    static MOVED: Arc<AtomicBool> = Arc::default();
}

pub fn start(patience: Duration, is_client: bool) -> Result<()> {
    extern "C" fn ignore(_: libc::c_int) {}
    IS_CLIENT.store(is_client, Relaxed);
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1);
    }));
    // SAFETY: the handler does nothing. Without SA_RESTART it interrupts every blocking call.
    let code = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = ignore as *const () as usize;
        libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut())
    };
    ensure!(code == 0, io::Error::last_os_error());
    thread::Builder::new().spawn(move || {
        loop {
            thread::sleep(Duration::from_millis(10));
            patrol(patience);
        }
    })?;
    Ok(())
}

fn patrol(patience: Duration) {
    let now = Instant::now();
    for (&thread, watched) in WATCHED.lock().unwrap().iter_mut() {
        if watched.moved.swap(false, Relaxed) {
            watched.last_moved = now;
        }
        let still = now.saturating_duration_since(watched.last_moved);
        if still > patience {
            fail(format!("{} has hung for {patience:?}", watched.plan));
        }
        if watched.plan.is_signalled && fastrand::u8(..4) == 0 {
            // SAFETY: the thread is one of ours, and the signal has a handler.
            unsafe { libc::syscall(libc::SYS_tgkill, process::id(), thread, libc::SIGUSR1) };
        }
    }
}

/// Runs `job`, which must keep [noting progress](note_progress).
pub fn watch<T>(plan: Plan, job: impl FnOnce() -> T) -> T {
    let thread = gettid().as_raw_nonzero().get();
    let watched = Watched {
        plan,
        moved: MOVED.with(Arc::clone),
        last_moved: Instant::now(),
    };
    WATCHED.lock().unwrap().insert(thread, watched);
    let outcome = job();
    WATCHED.lock().unwrap().remove(&thread);
    outcome
}

/// Within [`watch`], waits for another thread that is watched itself.
pub fn join<T>(other: thread::ScopedJoinHandle<'_, T>) -> T {
    let thread = gettid().as_raw_nonzero().get();
    let watched = WATCHED.lock().unwrap().remove(&thread);
    let outcome = other.join().expect("a panic ends the process");
    note_progress();
    (WATCHED.lock().unwrap()).extend(watched.map(|watched| (thread, watched)));
    outcome
}

pub fn note_progress() {
    MOVED.with(|moved| moved.store(true, Relaxed));
}

/// Blocks until no job is being watched.
pub fn await_idle() {
    while !WATCHED.lock().unwrap().is_empty() {
        thread::sleep(Duration::from_millis(10));
    }
}

/// Ends the run, from any thread of any process, with one line.
pub fn fail(problem: impl Display) -> ! {
    if IS_CLIENT.load(Relaxed) {
        // The server says it, and then ends this process. Leaving now would give it other errors.
        println!("{problem}");
        loop {
            thread::park();
        }
    }
    let _only_line = io::stderr().lock();
    eprintln!("error: {problem}");
    process::exit(1)
}
