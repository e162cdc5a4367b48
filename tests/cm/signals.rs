//! Signals that interrupt system calls.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, mem, ptr, thread};

use harness::{Child, Result, assert_error, bind, bounded, pair, peer};
use rdma_cm::{Config, Error, Spin};
use rustix::process::Signal;

use crate::fixtures::{connect_once_listening, exchange, small_pair};

harness::tests![
    they_neither_fail_a_wait_nor_extend_its_deadline,
    they_fail_no_step_of_a_connections_life,
    a_connect_survives_a_stop_of_the_process;
    peers: connects_for_each_line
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

/// No mask keeps a stop out. The kernel then starts siw's connect again, from the same port.
fn a_connect_survives_a_stop_of_the_process() -> Result<()> {
    let listener = bind(&Config::default())?;
    let address = listener.local_addr().to_string();
    let mut client = Child::spawn(peer(connects_for_each_line)?.arg(address))?;
    thread::spawn(move || -> Result<()> {
        loop {
            let _ = listener.get_request()?.accept();
        }
    });
    let (mut random, mut connect_time) = (fastrand::Rng::with_seed(3), Duration::ZERO);
    for round in 0..100 {
        let start = Instant::now();
        (client.process.stdin.as_mut().unwrap()).write_all(b"\n")?;
        // Every other connect is timed, so that the next one is stopped somewhere within it.
        if round % 2 == 1 {
            thread::sleep(connect_time.mul_f64(random.f64()));
            client.stop()?;
            client.signal(Signal::CONT)?;
        }
        assert_eq!(client.line()?, "Ok(())");
        if round % 2 == 0 {
            connect_time = start.elapsed();
        }
    }
    Ok(())
}

fn connects_for_each_line(arguments: &[String]) -> Result<()> {
    for _ in io::stdin().lines() {
        let outcome = connect_once_listening(arguments[0].parse()?);
        println!("{:?}", outcome.map(drop).map_err(|error| error.to_string()));
    }
    Ok(())
}
