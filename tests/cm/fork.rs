//! What a forked child does to its parent's connections: nothing.

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, ensure};
use harness::{Result, assert_error, bind, connect_pair, device, pair};
use rdma_cm::{Access, Canceller, Config, Connector, Domain, Error, Provider, SharedReceiveQueue};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::fixtures::{await_end, content, deliver, holding};

harness::tests![
    a_child_that_drops_everything_leaves_the_parent_untouched,
    using_what_was_inherited_is_an_error,
    memory_stays_the_parents_while_a_child_lives,
    the_peer_hears_the_parent_leave_while_a_child_lives,
];

/// Hands the child's copy of `inherited` to `child`, and returns the parent's.
fn fork<T>(inherited: T, child: impl FnOnce(T) -> Result<()>) -> Result<(T, Pid)> {
    // SAFETY: the child needs no lock but the allocator's, which glibc resets, and ends in `_exit`.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        let outcome = catch_unwind(AssertUnwindSafe(|| child(inherited).expect("in the child")));
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(outcome.is_err().into()) };
    }
    Ok((inherited, Pid::from_raw(pid.max(0)).context("fork failed")?))
}

fn join(child: Pid) -> Result<()> {
    let (_, status) = waitpid(Some(child), WaitOptions::empty())?.context("no status")?;
    ensure!(status.exit_status() == Some(0), "the child: {status:?}");
    Ok(())
}

/// Runs `parent` while a child holds a copy of every descriptor and page.
fn while_a_child_lives(parent: impl FnOnce() -> Result<()>) -> Result<()> {
    let ((_, mut go), child) = fork(io::pipe()?, |(mut go, _)| Ok(go.read_exact(&mut [0])?))?;
    parent()?;
    go.write_all(&[0])?;
    join(child)
}

fn a_child_that_drops_everything_leaves_the_parent_untouched() -> Result<()> {
    let config = Config::default().canceller(&Canceller::new()?);
    let listener = bind(&config)?;
    let (mut client, mut server) = connect_pair(&listener, &config, |_| Ok(()), |_| Ok(()))?;
    let region = server.domain().region(4, Access::WRITE)?;
    let registered = client.domain().register(vec![1; 5000])?;
    let queue = (device()?.capabilities().shared_receive_queues)
        .then(|| SharedReceiveQueue::new(server.domain(), 1))
        .transpose()?;
    let connector = Connector::resolve(listener.local_addr(), &config)?;
    server.post_recv(server.alloc(8)?)?;
    server.post_recv(server.alloc(5000)?)?;
    server.as_fd()?;
    assert!(server.prepare_to_wait()?);
    client.post_send(holding(client.domain(), b"before")?)?;
    client.flush()?;

    let everything = (
        client, server, listener, connector, region, registered, queue,
    );
    let (everything, child) = fork(everything, |inherited| {
        drop(inherited);
        Ok(())
    })?;
    join(child)?;

    let (mut client, mut server, listener, connector, region, registered, queue) = everything;
    assert_eq!(client.get_send_completion()?.data(), b"before");
    assert_eq!(server.get_recv_completion()?.data(), b"before");
    client.post_write(registered.slice(..4)?, region.remote())?;
    client.post_send(registered)?;
    assert!(server.get_recv_completion()?.data() == [1; 5000]);
    assert_eq!(content(&region)?, [1; 4]);
    if let Some(queue) = queue {
        queue.post_recv(server.alloc(1)?)?;
    }

    let connecting = std::thread::spawn(move || connector.connect());
    let mut accepted = listener.get_request()?.accept()?;
    deliver(&mut connecting.join().expect("it panicked")?, &mut accepted)?;
    deliver(&mut server, &mut client)
}

fn using_what_was_inherited_is_an_error() -> Result<()> {
    let listener = bind(&Config::default())?;
    let (client, mut server) = pair(&Config::default(), 1, 8)?;
    let region = client.domain().region(1, Access::READ)?;
    let buffer = client.alloc(1)?;
    let inherited = (client, listener, region, buffer);
    let ((mut client, ..), child) = fork(inherited, |(mut client, listener, region, buffer)| {
        for outcome in [
            client.send(b"child"),
            client.post_recv(buffer).map(drop).map_err(Error::from),
            client.get_recv_completion().map(drop),
            client.prepare_to_wait().map(drop),
            client.alloc(1).map(drop),
            SharedReceiveQueue::new(client.domain(), 1).map(drop),
            listener.get_request().map(drop),
            region.read_at(0, &mut [0]),
            region.revoke().map(drop),
        ] {
            assert!(assert_error!(outcome, Error::InvalidInput(_)).contains("fork"));
        }
        if client.device().provider() == Provider::Verbs {
            assert_error!(Domain::new(client.device()), Error::InvalidInput(_));
        }
        Ok(client.disconnect()?)
    })?;
    join(child)?;
    client.send(b"parent")?;
    assert_eq!(server.get_recv_completion()?.data(), b"parent");
    Ok(())
}

/// If the parent's write gave it a copy of a page, the device would go on using the child's.
fn memory_stays_the_parents_while_a_child_lives() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 1, 5000)?;
    let mut buffer = holding(client.domain(), &[1; 5000])?;
    while_a_child_lives(|| {
        buffer.fill(2);
        client.post_send(buffer)?;
        assert!(server.get_recv_completion()?.data() == [2; 5000]);
        Ok(())
    })
}

fn the_peer_hears_the_parent_leave_while_a_child_lives() -> Result<()> {
    let (client, mut server) = pair(&Config::default(), 1, 8)?;
    while_a_child_lives(|| {
        drop(client);
        assert!(matches!(await_end(&mut server), Error::Disconnected));
        Ok(())
    })
}
