//! Two halves and the background thread share one socket, and any of them may take the bytes.

use std::thread;

use harness::{Result, Usage, assert_error};
use rdma_cm::{Access, Error, Interest, RecvHalf, RemoteSlice, SendHalf, Spin};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::tcp_peer::{config, pair};

harness::tests![
    halves_that_block_lose_no_wake_up,
    halves_in_edge_triggered_loops_lose_no_wake_up,
    a_wait_for_the_end_takes_no_descriptor_and_sleeps_through_completions,
    a_completion_that_a_refused_post_finds_wakes_the_loop,
];

const ROUNDS: usize = 1500;
/// More than one call moves, and more than a socket holds.
const LONGEST: usize = 5 << 20;

fn length(round: usize) -> usize {
    match round % 100 {
        99 => LONGEST,
        0..40 => round % 50,
        _ => round * 7919 % 100_000,
    }
}

/// The next completion: by an outside loop on `$set` if there is one, or else by blocking.
macro_rules! completion {
    ($half:ident, $set:ident, $get:ident, $try_get:ident) => {
        loop {
            let Some(set) = &$set else {
                break $half.$get()?;
            };
            if let Some(completion) = $half.$try_get()? {
                break completion;
            }
            if $half.prepare_to_wait()? {
                epoll::wait(set, &mut [std::mem::MaybeUninit::uninit()], None)?;
            }
        }
    };
}

fn edge_triggered(fd: std::os::fd::BorrowedFd<'_>) -> std::os::fd::OwnedFd {
    let set = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
    epoll::add(
        &set,
        fd,
        EventData::new_u64(0),
        EventFlags::IN | EventFlags::ET,
    )
    .unwrap();
    set
}

fn talk(mut half: SendHalf, place: RemoteSlice, outside: bool) -> Result<SendHalf> {
    let set = half.as_fd().map(|fd| outside.then(|| edge_triggered(fd)))?;
    for round in 0..ROUNDS {
        let mut buffer = half.alloc(length(round))?;
        buffer.extend_from_slice(&vec![round as u8; length(round)])?;
        half.post_send(buffer)?;
        if round % 3 == 0 {
            let length = length(round);
            half.post_read(half.alloc(length)?, place.slice(..length as u64)?)?;
            completion!(half, set, get_send_completion, try_get_send_completion);
        }
        completion!(half, set, get_send_completion, try_get_send_completion);
    }
    Ok(half)
}

/// With one receive at a time, the stream keeps stalling.
fn listen(mut half: RecvHalf, outside: bool) -> Result<RecvHalf> {
    let set = half.as_fd().map(|fd| outside.then(|| edge_triggered(fd)))?;
    let mut buffer = half.alloc(LONGEST)?;
    for round in 0..ROUNDS {
        half.post_recv(buffer)?;
        let message = completion!(half, set, get_recv_completion, try_get_recv_completion);
        assert!(message.data() == vec![round as u8; length(round)]);
        buffer = message.into_buffer();
    }
    Ok(half)
}

fn exchange(outside: bool) -> Result<()> {
    let ends = <[_; 2]>::from(pair(&config().spin(Spin::Never))?);
    let region = |side: usize| ends[side].domain().region(LONGEST, Access::READ);
    let regions = [region(1)?, region(0)?];
    let (mut talkers, mut listeners) = (Vec::new(), Vec::new());
    for (end, region) in ends.into_iter().zip(&regions) {
        let ((send, recv), place) = (end.split(), region.remote());
        talkers.push(thread::spawn(move || talk(send, place, outside)));
        listeners.push(thread::spawn(move || listen(recv, outside)));
    }
    // Every half is kept until all have finished.
    let _sends: Vec<_> = talkers
        .into_iter()
        .map(|half| half.join().unwrap())
        .collect::<Result<_>>()?;
    let _recvs: Vec<_> = listeners
        .into_iter()
        .map(|half| half.join().unwrap())
        .collect::<Result<_>>()?;
    Ok(())
}

fn halves_that_block_lose_no_wake_up() -> Result<()> {
    exchange(false)
}

fn halves_in_edge_triggered_loops_lose_no_wake_up() -> Result<()> {
    exchange(true)
}

fn is_readable(fd: std::os::fd::BorrowedFd<'_>) -> Result<bool> {
    let fds = &mut [PollFd::from_borrowed_fd(fd, PollFlags::IN)];
    Ok(poll(fds, Some(&Timespec::default()))? > 0)
}

fn a_wait_for_the_end_takes_no_descriptor_and_sleeps_through_completions() -> Result<()> {
    let (mut client, mut server) = pair(&config())?;
    assert!(client.prepare_to_wait()?);
    client.post_send(client.alloc(0)?)?;
    assert!(is_readable(client.as_fd()?)?);

    let before = Usage::now()?.descriptors;
    assert!(client.prepare_to_wait_for(Interest::NONE)?);
    assert!(!is_readable(client.as_fd()?)?);
    assert!(Usage::now()?.descriptors <= before);

    server.disconnect()?;
    assert_error!(client.wait(Interest::NONE, None), Error::Disconnected);
    Ok(())
}

fn a_completion_that_a_refused_post_finds_wakes_the_loop() -> Result<()> {
    let (mut client, mut server) = pair(&config().send_depth(1))?;
    let region = server.domain().region(8, Access::READ)?;
    // The Read is held up behind a message that has no receive.
    client.post_send(client.alloc(0)?)?;
    client.get_send_completion()?;
    client.post_read(client.alloc(8)?, region.remote())?;
    assert!(client.prepare_to_wait()?);
    server.post_recv(server.alloc(1)?)?;
    harness::eventually(|| is_readable(client.as_fd()?))?;

    assert_error!(client.try_send(b"more"), Error::QueueFull);
    assert!(is_readable(client.as_fd()?)?);
    client.get_send_completion()?;
    Ok(())
}
