//! A dispatcher's listener under a crowd, beside child processes, and short of descriptors.

use std::fs::{self, File};
use std::io;
use std::process::Command;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use harness::{Child, Result, Usage, assert_error, peer};
use rdma_cm::{Config, Dispatcher, Error};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::support::*;

harness::tests![
    of_128_clients_at_once_those_that_stay_are_served: 180,
    a_crowd_of_busy_connections_is_served_in_order_and_then_sleeps,
    a_spawned_child_inherits_no_descriptor_and_traffic_goes_on,
    with_no_descriptors_left_a_dispatcher_says_so,
    a_listener_with_no_descriptors_left_rests_and_recovers;
    peers: starved_server,
];

fn of_128_clients_at_once_those_that_stay_are_served() -> Result<()> {
    const CLIENTS: u8 = 128;
    harness::alone();
    let limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit,
            maximum: limit,
        },
    )?;
    let (dispatcher, address) = echo_server()?;
    let start = Barrier::new(CLIENTS.into());
    let patient = Config::default().connect_timeout(Duration::from_secs(120));
    let client = |number: u8| -> Result<()> {
        start.wait();
        match number % 8 {
            // These give up at ever later points of the handshake.
            0 | 4 => {
                let patience = Duration::from_micros(50 << (number / 12));
                drop(connect(
                    address,
                    &Config::default().connect_timeout(patience),
                ));
            }
            1 => connect(address, &patient)?.abort(),
            _ => {
                let mut endpoint = connect(address, &patient)?;
                (0..3).try_for_each(|round| round_trip(&mut endpoint, &[number, round]))?;
            }
        }
        Ok(())
    };
    thread::scope(|scope| {
        let clients = Vec::from_iter((0..CLIENTS).map(|n| scope.spawn(move || client(n))));
        clients
            .into_iter()
            .try_for_each(|client| client.join().unwrap())
    })?;
    // Only the listener is left in the end.
    while dispatcher.sources() > 1 {
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn a_spawned_child_inherits_no_descriptor_and_traffic_goes_on() -> Result<()> {
    let descriptors_of_a_child = || -> Result<_> {
        let listing = Command::new("ls").arg("/proc/self/fd").output()?;
        Ok(String::from_utf8(listing.stdout)?.lines().count())
    };
    let before = descriptors_of_a_child()?;
    assert!(before >= 3);
    let (_dispatcher, address) = echo_server()?;
    let mut client = connect(
        address,
        &Config::default().keepalive(Duration::from_secs(30)),
    )?;
    client.canceller()?;
    round_trip(&mut client, b"before")?;
    client.prepare_to_wait()?;
    thread::scope(|scope| {
        let children =
            scope.spawn(|| Result::<Vec<_>>::from_iter((0..5).map(|_| descriptors_of_a_child())));
        while !children.is_finished() {
            round_trip(&mut client, b"meanwhile")?;
        }
        assert_eq!(children.join().unwrap()?, [before; 5]);
        Ok(round_trip(&mut client, b"after")?)
    })
}

/// Opens files until no more can be opened.
pub fn use_up_descriptors() -> Result<Vec<File>> {
    let current = Some(Usage::now()?.descriptors as u64 + 64);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current,
            ..getrlimit(Resource::Nofile)
        },
    )?;
    Ok(Vec::from_iter(std::iter::from_fn(|| {
        fs::File::open("/dev/null").ok()
    })))
}

fn with_no_descriptors_left_a_dispatcher_says_so() -> Result<()> {
    let (dispatcher, (mut client, server)) = (Dispatcher::new(1)?, pair()?);
    let (handler, closes) = Echo::plain();
    let _hoard = use_up_descriptors()?;
    let text = assert_error!(Dispatcher::new(1), Error::Os { .. });
    assert!(text.contains("ulimit -n"), "{text}");
    let text = assert_error!(dispatcher.add(server, handler), Error::Os { .. });
    assert!(text.contains("ulimit -n"), "{text}");
    assert_eq!(only_close(closes).to_string(), text);
    assert_error!(client.get_recv_completion(), Error::Disconnected);
    Ok(())
}

/// For each line of input, holds all descriptors but that many, and prints its processor time.
pub fn starve_on_request() -> Result<()> {
    let mut hoard = Vec::new();
    for line in io::stdin().lines() {
        hoard.clear();
        hoard = use_up_descriptors()?;
        hoard.truncate(hoard.len().saturating_sub(line?.parse()?));
        let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime))?;
        println!("{}", used.as_millis());
    }
    Ok(())
}

/// Has a server that runs [`starve_on_request`] leave itself `free` descriptors.
pub fn leave_free(server: &mut Child, free: usize) -> Result<Duration> {
    use std::io::Write;
    writeln!(server.process.stdin.as_ref().unwrap(), "{free}")?;
    Ok(Duration::from_millis(server.line()?.parse()?))
}

fn starved_server(_: &[String]) -> Result<()> {
    let (_dispatcher, address) = echo_server()?;
    println!("{address}");
    starve_on_request()
}

fn a_listener_with_no_descriptors_left_rests_and_recovers() -> Result<()> {
    let mut server = Child::spawn(&mut peer(starved_server)?)?;
    let address = server.line()?.parse()?;
    let mut earlier = connect(address, &Config::default())?;
    round_trip(&mut earlier, b"before")?;

    let hasty = Config::default().connect_timeout(Duration::from_millis(500));
    let attempt = || round_trip(&mut connect(address, &hasty)?, b"hello");
    let before = leave_free(&mut server, 0)?;
    assert!(attempt().is_err());
    thread::sleep(Duration::from_secs(1));
    round_trip(&mut earlier, b"meanwhile")?;
    let used = leave_free(&mut server, 1)? - before;
    assert!(used < Duration::from_millis(500), "it spun for {used:?}");

    // Set-up runs short at a later step each time.
    for free in 1..8 {
        leave_free(&mut server, free)?;
        drop(attempt());
    }
    leave_free(&mut server, 64)?;
    round_trip(&mut connect(address, &Config::default())?, b"after")?;
    Ok(round_trip(&mut earlier, b"after")?)
}

/// With this many connections busy, a turn yields instead of preparing to sleep.
fn a_crowd_of_busy_connections_is_served_in_order_and_then_sleeps() -> Result<()> {
    let (dispatcher, mut clients) = (Dispatcher::new(1)?, Vec::new());
    for _ in 0..24 {
        let (client, server) = pair()?;
        let plodder = Echo::with(|_, _| thread::sleep(Duration::from_micros(200)));
        dispatcher.add(server, plodder.0)?;
        clients.push(client);
    }
    for burst in [1, 3, 1, 2] {
        for index in 0..burst {
            (clients.iter_mut()).try_for_each(|client| client.send(&[index]))?;
        }
        for client in &mut clients {
            (0..burst).try_for_each(|index| expect(client, &[index]))?;
        }
    }
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let before = used()?;
    thread::sleep(Duration::from_millis(500));
    assert!(used()? - before < Duration::from_millis(200), "it spins");
    Ok(())
}
