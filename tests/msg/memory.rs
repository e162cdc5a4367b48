//! What a connection pins and holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use harness::{Result, Usage, assert_error, skip};
use rdma_msg::{Config, Connection, Error};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::support::*;

harness::tests![
    a_receiver_may_keep_every_message,
    a_sleeping_reader_loses_nothing_and_memory_stays_flat,
    a_blocked_send_takes_in_no_more_than_the_backlog,
    memory_is_given_back_after_a_quiet_time,
    a_message_dropped_after_the_quiet_time_is_unpinned,
    a_conversation_of_long_messages_takes_few_receives,
    a_hundred_idle_connections_and_a_bulk_transfer_fit_in_8_mib: 120,
    a_transfer_carries_on_when_nothing_more_can_be_pinned;
    peers: floods,
];

fn idle(connection: &Connection) -> usize {
    let has_target = !connection.device().capabilities().answers_empty_reads;
    (16 << 10) + if has_target { 4096 } else { 0 }
}

/// Sends `count` messages of `size` from one thread, and checks them on another.
fn transfer(from: &mut Connection, to: &mut Connection, count: usize, size: usize) -> Result<()> {
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| (0..count).try_for_each(|seed| from.send(pattern(seed, size))));
        for seed in 0..count {
            assert!(next(to)? == pattern(seed, size));
        }
        Ok(sender.join().expect("the sender panicked")?)
    })
}

/// Makes this process an ordinary user's as far as pinning goes. No thread may have started yet.
fn limit_pinning(bytes: usize) -> Result<()> {
    let mut sets = capabilities(None)?;
    sets.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, sets)?;
    let (current, maximum) = (Some(bytes as u64), Some(bytes as u64));
    setrlimit(Resource::Memlock, Rlimit { current, maximum })
        .or_else(|_| skip("the limit on locked memory is already lower"))
}

fn a_receiver_may_keep_every_message() -> Result<()> {
    let message = |number: usize| pattern(number, [10, 3000, 70_000, 200_000][number % 4]);
    let (mut client, mut server) = pair()?;
    let client = spawn(move || {
        (0..400).try_for_each(|number| client.send(message(number)))?;
        Ok(client.close()?)
    });
    let kept = std::iter::from_fn(|| server.recv().transpose()).collect::<Result<Vec<_>, _>>()?;
    drop(server);
    assert!(kept.into_iter().eq((0..400).map(message)));
    client.join()
}

const FLOOD: usize = 600;

fn floods(arguments: &[String]) -> Result<()> {
    let mut connection = connect_to_parent(arguments)?;
    (0..FLOOD).try_for_each(|seed| connection.send(pattern(seed, 64 << 10)))?;
    println!("{}", Usage::status("VmHWM")?);
    Ok(connection.close()?)
}

fn a_sleeping_reader_loses_nothing_and_memory_stays_flat() -> Result<()> {
    let (mut connection, mut peer) = with_peer(floods, &Config::default())?;
    for seed in 0..FLOOD {
        assert!(next(&mut connection)? == pattern(seed, 64 << 10));
        if seed == 20 {
            std::thread::sleep(Duration::from_secs(5));
        }
    }
    assert_eq!(connection.recv()?, None);
    // The flood is 37 MiB.
    for peak_kib in [peer.line()?.parse()?, Usage::status("VmHWM")?] {
        assert!(peak_kib << 10 < 28 * MIB, "{peak_kib} KiB");
    }
    Ok(())
}

fn a_blocked_send_takes_in_no_more_than_the_backlog() -> Result<()> {
    let (client, server) = pair_with(&Config::default().receive_backlog(MIB))?;
    let full = Arc::new(AtomicUsize::new(0));
    let sides = [client, server].map(|mut connection| {
        let full = full.clone();
        spawn(move || {
            // A side takes messages in only while it is in a call, so it waits for the other.
            let mut is_full = false;
            while full.load(Relaxed) < 2 {
                let outcome = connection.send_timeout(pattern(0, 4000), 10 * BRIEFLY);
                let sent = connection.stats().bytes_sent as usize;
                assert!(sent < 4 * MIB, "{sent}");
                if outcome.is_err() {
                    assert_error!(outcome, Error::TimedOut { .. });
                    if sent >= MIB * 9 / 10 && !std::mem::replace(&mut is_full, true) {
                        full.fetch_add(1, Relaxed);
                    }
                }
            }
            Ok(connection)
        })
    });
    let [client, server] = sides.map(Thread::join);
    drop((client?, server?));
    Ok(())
}

fn memory_is_given_back_after_a_quiet_time() -> Result<()> {
    let (mut client, mut server) = pair_with(&Config::default().keepalive(None))?;
    assert_eq!(
        [&client, &server].map(|side| side.stats().pinned_bytes),
        [idle(&client); 2]
    );
    transfer(&mut client, &mut server, 8, MIB)?;
    transfer(&mut server, &mut client, 100, 40_000)?;
    assert!(server.stats().pinned_bytes > idle(&server));
    // One end blocks, and the other is in an outside loop.
    let client = spawn(move || {
        while client.stats().pinned_bytes > idle(&client) {
            assert_error!(client.recv_timeout(BRIEFLY), Error::TimedOut { .. });
        }
        client.send("done")?;
        next(&mut client).map(|_| client)
    });
    let mut client_is_done = false;
    while !client_is_done || server.stats().pinned_bytes > idle(&server) {
        client_is_done |= server.try_recv().is_ok();
        if server.prepare_to_wait()?
            && (!client_is_done || server.stats().pinned_bytes > idle(&server))
        {
            sleep_on(&[server.as_fd()?])?;
        }
    }
    server.send("done")?;
    transfer(&mut client.join()?, &mut server, 2, MIB)
}

fn a_message_dropped_after_the_quiet_time_is_unpinned() -> Result<()> {
    const SIZE: usize = 100_000;
    let (mut client, mut server) = pair_with(&Config::default().keepalive(None))?;
    transfer(&mut client, &mut server, 8, SIZE)?;
    let client = spawn(move || {
        client.send(pattern(0, SIZE))?;
        next(&mut client).map(|_| client)
    });
    let kept = next(&mut server)?;
    let with_message = idle(&server) + SIZE.next_power_of_two();
    while server.stats().pinned_bytes > with_message {
        assert_error!(server.recv_timeout(BRIEFLY), Error::TimedOut { .. });
    }
    drop(kept);
    assert_eq!(server.stats().pinned_bytes, idle(&server));
    server.send("done")?;
    client.join().map(drop)
}

/// The first message runs out of the base credits, which must not pass for a stream.
fn a_conversation_of_long_messages_takes_few_receives() -> Result<()> {
    let (mut client, server) = pair()?;
    let server = spawn(|| echo(server));
    for seed in 0..20 {
        client.send(pattern(seed, 40_000))?;
        assert!(next(&mut client)? == pattern(seed, 40_000));
    }
    assert!(client.stats().pinned_bytes < MIB, "{:?}", client.stats());
    client.close()?;
    server.join()
}

fn a_hundred_idle_connections_and_a_bulk_transfer_fit_in_8_mib() -> Result<()> {
    limit_pinning(8 * MIB)?;
    let (config, listener) = (Config::default(), bind(&Config::default())?);
    let (mut client, mut server) = pair_through(&listener, &config)?;
    transfer(&mut client, &mut server, 8, MIB)?;
    // Both ends of each are in this process, and the busy one has taken its memory first.
    let mut idle = (0..100)
        .map(|_| pair_through(&listener, &config))
        .collect::<Result<Vec<_>>>()?;
    transfer(&mut client, &mut server, 8, MIB)?;
    // Even several busy ones leave room for one more.
    for (client, server) in &mut idle[..4] {
        transfer(client, server, 1, MIB)?;
    }
    idle.push(pair_through(&listener, &config)?);
    for (client, server) in &mut idle {
        client.send("still here")?;
        assert_eq!(next(server)?, "still here");
    }
    assert!(Usage::now()?.pinned_kib << 10 <= 8 * MIB);
    Ok(())
}

fn a_transfer_carries_on_when_nothing_more_can_be_pinned() -> Result<()> {
    if is_soft()? {
        return skip("the soft provider pins nothing");
    }
    limit_pinning(MIB)?;
    let (mut client, mut server) = pair()?;
    let domain = rdma_cm::Domain::new(&client.device())?;
    let mut hoard: Vec<_> = std::iter::from_fn(|| domain.alloc(4096).ok()).collect();
    transfer(&mut client, &mut server, 2, 200_000)?;
    assert_eq!(
        [&client, &server].map(|side| side.stats().pinned_bytes),
        [idle(&client); 2]
    );

    // With a little to be had, each end gets a part of what it wants.
    hoard.truncate(hoard.len() / 2);
    domain.trim();
    transfer(&mut server, &mut client, 4, MIB)?;
    assert!(client.stats().pinned_bytes > idle(&client));
    Ok(())
}
