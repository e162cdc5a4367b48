//! Small sends that come faster than the device takes them are gathered, but never held.

use std::fs;
use std::time::Duration;

use anyhow::{Context, ensure};
use harness::{Result, assert_error, eventually};
use rdma_msg::serve::Client;
use rdma_msg::{Bytes, Connection, Error, Stats};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::support::*;

harness::tests![
    a_burst_arrives_with_no_further_call,
    a_burst_of_try_sends_arrives_with_no_further_call,
    a_halfs_burst_arrives_while_the_other_half_sleeps,
    a_burst_arrives_while_its_runtime_is_blocked,
    a_handlers_burst_arrives_while_the_handler_blocks,
    a_burst_arrives_after_the_descriptor_was_borrowed,
    a_burst_arrives_before_a_drop_or_a_close,
    bursts_of_any_length_keep_their_order_among_other_calls,
    a_conversation_is_posted_at_once_and_starts_no_thread,
    the_thread_sleeps_between_bursts_and_ends_with_the_connection,
    a_burst_that_cannot_arrive_fails_a_send_or_the_close,
    a_forked_child_leaves_the_parents_burst_alone,
];

fn message(number: u64) -> Bytes {
    Bytes::copy_from_slice(&number.to_be_bytes())
}

/// Calls `send` until three messages in a row have needed no frame, so that it ends with some
/// gathered. The last is empty. `send` returns the counters from after the message.
fn burst(mut send: impl FnMut(&[u8]) -> Result<Stats>) -> Result<()> {
    let (mut frames, mut gathered) = (0, 0);
    for number in 0u64.. {
        let now = send(&number.to_be_bytes())?.frames_sent;
        gathered = if now == frames { gathered + 1 } else { 0 };
        frames = now;
        if gathered == 3 {
            break;
        }
    }
    send(&[]).map(drop)
}

fn burst_on(connection: &mut Connection) -> Result<()> {
    burst(|bytes| Ok(connection.send_slice(bytes).map(|()| connection.stats())?))
}

/// Receives one whole burst on another thread.
fn listen(mut connection: Connection) -> Thread<Connection> {
    spawn(move || {
        for number in 0.. {
            match next(&mut connection)? {
                last if last.is_empty() => break,
                other => assert_eq!(other, message(number)),
            }
        }
        Ok(connection)
    })
}

fn a_burst_arrives_with_no_further_call() -> Result<()> {
    let (mut client, mut server) = pair_with(&untimed())?;
    for _ in 0..50 {
        let listener = listen(server);
        burst_on(&mut client)?;
        server = listener.join()?;
    }
    Ok(())
}

fn a_burst_of_try_sends_arrives_with_no_further_call() -> Result<()> {
    let (mut client, server) = pair_with(&untimed())?;
    let listener = listen(server);
    burst(|bytes| {
        while let Err(error) = client.try_send_slice(bytes) {
            ensure!(matches!(error, Error::WouldBlock), error);
            if client.prepare_to_wait()? {
                sleep_on(&[client.as_fd()?])?;
            }
        }
        Ok(client.stats())
    })?;
    listener.join().map(drop)
}

fn a_halfs_burst_arrives_while_the_other_half_sleeps() -> Result<()> {
    let (client, server) = pair_with(&untimed())?;
    let (mut sender, mut receiver) = client.split()?;
    let receiver = spawn(move || Ok((receiver.recv()?, receiver)));
    let listener = listen(server);
    burst(|bytes| Ok(sender.send_slice(bytes).map(|()| sender.stats())?))?;
    let mut server = listener.join()?;
    server.send("thanks")?;
    let (reply, receiver) = receiver.join()?;
    assert_eq!(reply, Some("thanks".into()));

    let listener = listen(server);
    burst(|bytes| Ok(sender.send_slice(bytes).map(|()| sender.stats())?))?;
    let _whole = sender.reunite(receiver)?;
    listener.join().map(drop)
}

fn a_burst_arrives_while_its_runtime_is_blocked() -> Result<()> {
    let (client, server) = pair_with(&untimed())?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let mut client = runtime.block_on(async { rdma_msg::tokio::Connection::new(client) })?;
    let listener = listen(server);
    // One call of `block_on` for each message would be too slow for a burst.
    runtime.block_on(async {
        let (mut number, mut frames) = (0, u64::MAX);
        while frames != client.stats().frames_sent {
            frames = client.stats().frames_sent;
            client.send(message(number)).await?;
            number += 1;
        }
        client.send("").await
    })?;
    listener.join().map(drop)
}

fn a_handlers_burst_arrives_while_the_handler_blocks() -> Result<()> {
    let gate = std::sync::Arc::new(std::sync::Barrier::new(2));
    let inner_gate = gate.clone();
    let server = bind(&untimed())?.serve(1, move |_| {
        let gate = inner_gate.clone();
        move |_: Bytes, client: &mut Client| {
            // Few enough to need no more credits, and so no later turn.
            (0..20).try_for_each(|number| client.send(message(number)))?;
            client.send("")?;
            gate.wait();
            Ok(())
        }
    })?;
    let mut client = rdma_msg::connect_with(server.local_addr(), &untimed())?;
    client.send("go")?;
    let _client = listen(client).join()?;
    gate.wait();
    Ok(())
}

fn a_burst_arrives_after_the_descriptor_was_borrowed() -> Result<()> {
    let (mut client, mut server) = pair_with(&untimed())?;
    for _ in 0..3 {
        let listener = listen(server);
        burst_on(&mut client)?;
        let _descriptor = client.as_fd()?;
        server = listener.join()?;
    }
    Ok(())
}

fn a_burst_arrives_before_a_drop_or_a_close() -> Result<()> {
    let (mut client, server) = pair_with(&untimed())?;
    let listener = listen(server);
    burst_on(&mut client)?;
    drop(client);
    assert_error!(listener.join()?.recv(), Error::CutOff);

    let (mut client, server) = pair_with(&untimed())?;
    let listener = listen(server);
    burst_on(&mut client)?;
    client.close()?;
    assert_eq!(listener.join()?.recv()?, None);
    Ok(())
}

fn bursts_of_any_length_keep_their_order_among_other_calls() -> Result<()> {
    let messages = Vec::from_iter((0..9).map(|seed| pattern(seed, 3usize.pow(seed as u32))));
    let (mut client, mut server) = pair_with(&untimed())?;
    let (heard, arrivals) = std::sync::mpsc::channel();
    let server = spawn(move || {
        while let Some(message) = server.recv()? {
            heard.send(message)?;
        }
        Ok(())
    });
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let longest = random.usize(1..=messages.len());
        let sent =
            Vec::from_iter((0..random.u32(..200)).map(|_| &messages[random.usize(..longest)]));
        for (index, &message) in sent.iter().enumerate() {
            match random.u8(..40) {
                0 => client.flush()?,
                1 => drop(assert_error!(client.try_recv(), Error::WouldBlock)),
                2 if index + 1 < sent.len() => {
                    client.feed(message)?;
                    continue;
                }
                _ => {}
            }
            client.send_slice(message)?;
        }
        for message in sent {
            assert!(arrivals.recv()? == message);
        }
    }
    client.close()?;
    server.join()
}

/// The background thread's entry in `/proc`, if it is running.
fn courier() -> Result<Option<std::path::PathBuf>> {
    let mut tasks = fs::read_dir("/proc/self/task")?
        .flatten()
        .map(|task| task.path());
    Ok(tasks.find(|task| fs::read(task.join("comm")).is_ok_and(|name| name == b"rdma-courier\n")))
}

fn a_conversation_is_posted_at_once_and_starts_no_thread() -> Result<()> {
    let (mut client, mut server) = pair_with(&untimed())?;
    for number in 0..300 {
        let frames = client.stats().frames_sent;
        (0..8).try_for_each(|_| client.send(message(number)))?;
        assert!(client.stats().frames_sent >= frames + 8);
        (0..8).try_for_each(|_| next(&mut server).map(drop))?;
        server.send("done")?;
        next(&mut client)?;
    }
    assert_eq!(courier()?, None);
    Ok(())
}

fn the_thread_sleeps_between_bursts_and_ends_with_the_connection() -> Result<()> {
    let (mut client, server) = pair_with(&untimed())?;
    let listener = listen(server);
    burst_on(&mut client)?;
    let _server = listener.join()?;
    // Its call is `futex(address, operation, value, timeout, ..)`, with no timeout.
    eventually(|| {
        let Some(task) = courier()? else {
            return Ok(false);
        };
        let call = fs::read_to_string(task.join("syscall"))?;
        let words = Vec::from_iter(call.split(' '));
        Ok(words[0] == libc::SYS_futex.to_string() && words[4] == "0x0")
    })?;
    drop(client);
    eventually(|| Ok(courier()?.is_none()))
}

fn a_burst_that_cannot_arrive_fails_a_send_or_the_close() -> Result<()> {
    let (mut client, server) = pair_with(&untimed())?;
    let listener = listen(server);
    burst_on(&mut client)?;
    listener.join()?.abort();
    assert!(burst_on(&mut client).is_err() || client.close().is_err());
    Ok(())
}

#[allow(unsafe_code)]
fn a_forked_child_leaves_the_parents_burst_alone() -> Result<()> {
    let (mut client, mut server) = pair_with(&untimed())?;
    for round in 0..10 {
        let listener = listen(server);
        burst_on(&mut client)?;
        // SAFETY: the child needs no lock but the allocator's, which glibc resets.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let is_refused = round % 2 == 0 || client.send("from the child").is_err();
            drop(client);
            // SAFETY: it only ends the process.
            unsafe { libc::_exit((!is_refused).into()) };
        }
        let child = Pid::from_raw(child.max(0)).context("fork failed")?;
        let (_, status) = waitpid(Some(child), WaitOptions::empty())?.context("no status")?;
        assert_eq!(status.exit_status(), Some(0));
        server = listener.join()?;
    }
    assert_error!(server.recv_timeout(Duration::ZERO), Error::TimedOut { .. });
    Ok(())
}
