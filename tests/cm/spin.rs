//! Polling before sleeping, judged by the counters.

use std::thread;
use std::time::{Duration, Instant};

use harness::{Result, Sleeper, assert_error, pair};
use rdma_cm::{Config, Endpoint, Error, Spin};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::fixtures::{MOMENT, echo, expect, small_pair};

harness::tests![
    never_is_poll_arm_poll_sleep,
    a_fixed_spin_ends_in_a_sleep,
    an_endless_spin_never_sleeps_and_still_ends,
    adaptive_backs_off_from_an_idle_peer,
    adaptive_backs_off_when_threads_outnumber_cores,
];

/// Whether `wait` polled more often than the bare sequence does, stale event included.
fn spins(endpoint: &mut Endpoint, wait: impl FnOnce(&mut Endpoint) -> Result<()>) -> Result<bool> {
    let before = endpoint.stats().recv.polls;
    wait(endpoint)?;
    Ok(endpoint.stats().recv.polls - before > 6)
}

fn time_out(endpoint: &mut Endpoint, timeout: Duration) -> Result<()> {
    assert_error!(
        endpoint.get_recv_completion_timeout(timeout),
        Error::TimedOut { .. }
    );
    Ok(())
}

fn never_is_poll_arm_poll_sleep() -> Result<()> {
    let (mut client, _server) = pair(&Config::default().spin(Spin::Never), 1, 64)?;
    time_out(&mut client, MOMENT)?;
    let stats = client.stats().recv;
    // The third poll follows the sleep.
    assert_eq!((stats.polls, stats.arms, stats.sleeps), (3, 1, 1));
    Ok(())
}

fn a_fixed_spin_ends_in_a_sleep() -> Result<()> {
    let spin = Duration::from_millis(100);
    let (mut client, mut server) = pair(&Config::default().spin(Spin::For(spin)), 1, 64)?;
    for _ in 0..3 {
        let (start, before) = (Instant::now(), client.stats().recv);
        let waiter = Sleeper::spawn(move || expect(&mut client, b"late").map(|()| client))?;
        assert!(start.elapsed() >= spin);
        server.send(b"late")?;
        client = waiter.join()?;
        assert!(client.stats().recv.sleeps > before.sleeps);
    }
    Ok(())
}

fn an_endless_spin_never_sleeps_and_still_ends() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default().spin(Spin::For(Duration::MAX)), 2, 64)?;
    let sender = thread::spawn(move || {
        thread::sleep(MOMENT);
        client.send(b"late").map(|()| client)
    });
    expect(&mut server, b"late")?;
    assert_eq!(
        (server.stats().recv.arms, server.stats().recv.sleeps),
        (0, 0)
    );
    let client = sender.join().unwrap()?;

    time_out(&mut server, MOMENT)?;

    let canceller = server.canceller()?;
    thread::spawn(move || (thread::sleep(MOMENT), canceller.cancel()));
    assert_error!(server.get_recv_completion(), Error::Cancelled);
    server.set_canceller(None);

    thread::spawn(move || (thread::sleep(MOMENT), drop(client)));
    assert_error!(server.get_recv_completion(), Error::Disconnected);
    Ok(())
}

fn adaptive_backs_off_from_an_idle_peer() -> Result<()> {
    let (mut client, _server) = small_pair()?;
    let mut spun = 0;
    for _ in 0..200 {
        spun += u32::from(spins(&mut client, |client| {
            time_out(client, Duration::from_millis(2))
        })?);
    }
    assert!((1..=20).contains(&spun), "{spun} of 200 waits spun");
    Ok(())
}

fn adaptive_backs_off_when_threads_outnumber_cores() -> Result<()> {
    const ROUNDS: u32 = 500;
    let mut one_core = CpuSet::new();
    one_core.set(sched_getcpu());
    sched_setaffinity(None, &one_core)?;
    let (mut client, server) = small_pair()?;
    let server = thread::spawn(move || echo(server));
    // On rxe a spinner hands its core over every 16 polls, so a few rounds of that burn nothing.
    let harmless = if client.device().name().starts_with("rxe") {
        64
    } else {
        6
    };
    // It settles, or the test meets its deadline.
    let mut spun = ROUNDS;
    while spun >= ROUNDS / 10 {
        spun = 0;
        for _ in 0..ROUNDS {
            client.send(b"ping")?;
            let before = client.stats().recv.polls;
            expect(&mut client, b"ping")?;
            spun += u32::from(client.stats().recv.polls - before > harmless);
        }
        println!("{spun} of {ROUNDS} waits spun");
    }
    client.disconnect()?;
    server.join().unwrap()
}
