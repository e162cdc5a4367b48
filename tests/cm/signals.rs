//! Signals whose handlers interrupt system calls.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, mem, ptr, thread};

use harness::{Result, assert_error, bounded, pair};
use rdma_cm::{Config, Error, Spin};

use crate::fixtures::{exchange, small_pair};

harness::tests![
    they_neither_fail_a_wait_nor_extend_its_deadline,
    they_fail_no_step_of_a_connections_life,
];

static HANDLED: AtomicU32 = AtomicU32::new(0);

/// From now on every thread, the library's included, is interrupted again and again.
fn start_storm() {
    extern "C" fn count(_: libc::c_int) {
        HANDLED.fetch_add(1, Relaxed);
    }
    // SAFETY: zeros are a valid `sigaction`, with no `SA_RESTART`. The handler only counts.
    let installed = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = count as extern "C" fn(libc::c_int) as usize;
        libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut())
    };
    assert_eq!(installed, 0);
    thread::spawn(|| {
        loop {
            for task in fs::read_dir("/proc/self/task").unwrap().flatten() {
                let id: libc::pid_t = task.file_name().to_string_lossy().parse().unwrap();
                // SAFETY: this takes no pointer, and reaches only this process's threads.
                unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), id, libc::SIGUSR1) };
            }
            thread::sleep(Duration::from_micros(200));
        }
    });
}

fn they_neither_fail_a_wait_nor_extend_its_deadline() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_millis(500);
    let (mut client, mut server) = pair(&Config::default().spin(Spin::Never), 1, 64)?;
    start_storm();
    let mut was_interrupted = false;
    while !was_interrupted {
        let (start, before) = (Instant::now(), server.stats().recv.sleeps);
        let outcome = bounded(TIMEOUT, || server.get_recv_completion_timeout(TIMEOUT));
        assert_error!(outcome, Error::TimedOut { .. });
        assert!(start.elapsed() >= TIMEOUT);
        was_interrupted = server.stats().recv.sleeps > before + 1;
    }
    exchange(&mut client, &mut server)
}

fn they_fail_no_step_of_a_connections_life() -> Result<()> {
    start_storm();
    for _ in (0..).take_while(|&round| round < 10 || HANDLED.load(Relaxed) < 100) {
        let (mut client, mut server) = small_pair()?;
        exchange(&mut client, &mut server)?;
        client.disconnect()?;
        assert_error!(server.get_recv_completion(), Error::Disconnected);
    }
    Ok(())
}
