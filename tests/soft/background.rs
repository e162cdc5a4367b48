//! What happens while the user makes no call, and what that costs.

use std::io::{Read, Write};
use std::time::Duration;
use std::{fs, thread};

use harness::{Result, Usage};
use rdma_cm::Access;

use crate::tcp_peer::{PING, config, pair, post_flood, with_socket};

harness::tests![
    a_long_message_moves_between_two_ends_that_make_no_call,
    the_tail_of_a_burst_needs_no_further_call,
    reads_are_answered_once_a_busy_poller_stops,
    idle_connections_never_wake_the_thread,
    the_thread_and_its_descriptors_go_with_the_last_connection,
];

fn a_long_message_moves_between_two_ends_that_make_no_call() -> Result<()> {
    let (mut client, mut server) = pair(&config())?;
    let flag = server.domain().region(1, Access::WRITE)?;
    let length = post_flood(&mut client)?;
    server.post_recv(server.alloc(length)?)?;
    let mut one = client.alloc(1)?;
    one.extend_from_slice(&[1])?;
    client.post_write(one, flag.remote())?;

    let mut seen = [0];
    while seen == [0] {
        thread::yield_now();
        flag.read_at(0, &mut seen)?;
    }
    assert_eq!(server.get_recv_completion()?.data().len(), length);
    Ok(())
}

fn the_tail_of_a_burst_needs_no_further_call() -> Result<()> {
    let (mut socket, mut endpoint) = with_socket(&config())?;
    endpoint.post_recv(endpoint.alloc(4)?)?;
    socket.write_all(PING)?;
    endpoint.get_recv_completion()?;
    for burst in [9, 10, 100, 1000] {
        for _ in 0..burst {
            endpoint.send(b"ping")?;
        }
        let mut frames = vec![0; burst * PING.len()];
        socket.read_exact(&mut frames)?;
        assert!(
            frames
                .chunks(PING.len())
                .all(|frame| frame[20..] == PING[20..])
        );
    }
    Ok(())
}

fn reads_are_answered_once_a_busy_poller_stops() -> Result<()> {
    let (mut client, mut server) = pair(&config())?;
    let mut region = server.domain().region(1, Access::READ)?;
    for round in 0..20 {
        for _ in 0..50 {
            server.post_recv(server.alloc(1)?)?;
            client.send(b"!")?;
            client.flush()?;
            server.get_recv_completion()?;
        }
        region.write_at(0, &[round])?;
        client.post_read(client.alloc(1)?, region.remote())?;
        assert_eq!(client.get_send_completion()?.data(), [round]);
    }
    Ok(())
}

/// How often the provider's thread has gone to sleep.
fn sleeps() -> Result<usize> {
    for task in fs::read_dir("/proc/self/task")? {
        let status = fs::read_to_string(task?.path().join("status")).unwrap_or_default();
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
        if let (Some("\trdma-soft"), Some(count)) =
            (field("Name:"), field("voluntary_ctxt_switches:"))
        {
            return Ok(count.trim().parse()?);
        }
    }
    anyhow::bail!("there is no such thread")
}

fn idle_connections_never_wake_the_thread() -> Result<()> {
    let config = config().keepalive(Duration::from_secs(4));
    let mut kept = Vec::new();
    for _ in 0..20 {
        let (mut client, server) = pair(&config)?;
        let region = client.domain().region(1, Access::WRITE)?;
        client.send(b"this one finds no receive")?;
        kept.push((client, server, region));
    }
    // It settles, or the test meets its deadline.
    loop {
        let before = sleeps()?;
        thread::sleep(Duration::from_millis(1500));
        if sleeps()? == before {
            return Ok(());
        }
    }
}

fn the_thread_and_its_descriptors_go_with_the_last_connection() -> Result<()> {
    let usage = || Usage::now().map(|usage| (usage.descriptors, usage.threads));
    let before = usage()?;
    for _ in 0..3 {
        drop(pair(&config())?);
        while usage()? != before {
            thread::sleep(Duration::from_millis(5));
        }
    }
    Ok(())
}
