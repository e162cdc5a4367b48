//! Sleeping on `as_fd` in an outside loop.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::thread;
use std::time::Duration;

use harness::{Result, assert_error, bind, pair};
use rdma_cm::{Config, Connector, Error, Interest};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::fixtures::{MOMENT, expect, holding, pattern, scaled, small_pair};

harness::tests![
    a_level_triggered_loop_leaves_no_message_waiting,
    an_edge_triggered_loop_leaves_no_message_waiting,
    the_descriptor_is_quiet_until_something_happens,
    a_post_after_preparing_wakes_the_loop,
    an_uncollected_queue_can_be_left_out,
    a_full_send_queue_wakes_the_loop_when_it_has_room,
    the_end_wakes_the_loops_of_both_halves,
    a_listener_wakes_the_loop_for_each_request,
];

/// An epoll set that watches one descriptor.
pub struct Loop(OwnedFd);

impl Loop {
    pub fn level(fd: BorrowedFd<'_>) -> Result<Self> {
        Self::new(fd, EventFlags::IN)
    }

    pub fn edge(fd: BorrowedFd<'_>) -> Result<Self> {
        Self::new(fd, EventFlags::IN | EventFlags::ET)
    }

    fn new(fd: BorrowedFd<'_>, flags: EventFlags) -> Result<Self> {
        let set = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&set, fd, EventData::new_u64(0), flags)?;
        Ok(Self(set))
    }

    pub fn sleep(&self) {
        self.wakes_within(None);
    }

    fn wakes_within(&self, timeout: Option<Duration>) -> bool {
        let timeout = timeout.map(|timeout| timeout.try_into().unwrap());
        let mut events = [std::mem::MaybeUninit::uninit()];
        let (ready, _) = epoll::wait(&self.0, &mut events, timeout.as_ref()).unwrap();
        !ready.is_empty()
    }

    /// Sleeps whenever `prepare` allows, until it fails. Nothing may be left to collect.
    pub fn until_error(
        &self,
        mut prepare: impl FnMut() -> rdma_cm::Result<bool>,
    ) -> rdma_cm::Result<()> {
        loop {
            assert!(prepare()?, "there is something to collect");
            self.sleep();
        }
    }
}

fn a_level_triggered_loop_leaves_no_message_waiting() -> Result<()> {
    echo_bursts(Loop::level)
}

fn an_edge_triggered_loop_leaves_no_message_waiting() -> Result<()> {
    echo_bursts(Loop::edge)
}

/// The client waits for each burst's echoes, so a message left waiting hangs the test.
fn echo_bursts(watch: fn(BorrowedFd<'_>) -> Result<Loop>) -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 40, 1)?;
    let client = thread::spawn(move || -> Result<u32> {
        let (mut random, mut sent) = (fastrand::Rng::with_seed(6), 0);
        for _ in 0..scaled(2000, 100) {
            let burst = 0..random.u8(1..=20);
            burst
                .clone()
                .try_for_each(|number| client.send(&[number]))?;
            burst
                .clone()
                .try_for_each(|number| expect(&mut client, &[number]))?;
            sent += u32::from(burst.end);
        }
        Ok(sent)
    });

    let (outside, mut echoed) = (watch(server.as_fd()?)?, 0);
    let mut turn = || {
        // Taking only one leaves the rest for `prepare_to_wait` to notice.
        if let Some(message) = server.try_get_recv_completion()? {
            echoed += 1;
            server.send(message.data())?;
            server.post_recv(message.into_buffer())?;
        }
        if server.prepare_to_wait()? {
            outside.sleep();
        }
        Ok(())
    };
    let end: rdma_cm::Result<()> = (0..).try_for_each(|_: u64| turn());
    assert_error!(end, Error::Disconnected);
    assert_eq!(client.join().unwrap()?, echoed);
    let stats = server.stats().recv;
    assert!(stats.arms <= stats.events + 1, "{stats:?}");
    Ok(())
}

fn the_descriptor_is_quiet_until_something_happens() -> Result<()> {
    let (mut client, mut server) = small_pair()?;
    let (outside, number) = (Loop::level(server.as_fd()?)?, server.as_fd()?.as_raw_fd());
    for _ in 0..3 {
        // An event can trail the message that it was for, and then wakes the loop once.
        let mut is_quiet = || {
            assert!(server.prepare_to_wait().unwrap());
            !outside.wakes_within(Some(MOMENT))
        };
        assert!(is_quiet() || is_quiet());
        client.send(b"ping")?;
        while server.prepare_to_wait()? {
            outside.sleep();
        }
        assert!(!server.prepare_to_wait()?, "it keeps what it found");
        expect(&mut server, b"ping")?;
    }
    assert_eq!(server.as_fd()?.as_raw_fd(), number);
    Ok(())
}

fn a_post_after_preparing_wakes_the_loop() -> Result<()> {
    let (mut client, _server) = small_pair()?;
    let outside = Loop::edge(client.as_fd()?)?;
    for _ in 0..4 {
        assert!(client.prepare_to_wait()?);
        let id = client.post_send(holding(client.domain(), b"ping")?)?;
        outside.sleep();
        while client.prepare_to_wait()? {
            outside.sleep();
        }
        assert_eq!(
            client.try_get_send_completion()?.map(|sent| sent.id()),
            Some(id)
        );
    }
    Ok(())
}

fn an_uncollected_queue_can_be_left_out() -> Result<()> {
    let (mut client, mut server) = small_pair()?;
    let outside = Loop::level(server.as_fd()?)?;
    assert!(server.prepare_to_wait()?);
    client.send(b"later")?;
    server.wait(Interest::RECV, None)?;
    assert!(server.prepare_to_wait_for(Interest::SEND)?);
    assert!(!outside.wakes_within(Some(MOMENT)));
    assert!(!server.prepare_to_wait()?);
    expect(&mut server, b"later")
}

fn a_full_send_queue_wakes_the_loop_when_it_has_room() -> Result<()> {
    const COUNT: usize = 60;
    const SIZE: usize = 100_000;
    let (mut client, mut server) = pair(&Config::default().send_depth(2), COUNT, SIZE)?;
    let outside = Loop::edge(client.as_fd()?)?;
    for number in 0..COUNT {
        let message = pattern(number, SIZE);
        while let Err(error) = client.try_send(&message) {
            assert!(matches!(error, Error::QueueFull), "{error}");
            if client.prepare_to_wait()? {
                outside.sleep();
            }
        }
    }
    while !client.try_flush()? {
        if client.prepare_to_wait()? {
            outside.sleep();
        }
    }
    (0..COUNT).try_for_each(|number| expect(&mut server, &pattern(number, SIZE)))
}

fn the_end_wakes_the_loops_of_both_halves() -> Result<()> {
    let (mut client, server) = small_pair()?;
    let (mut sender, mut receiver) = server.split();
    let (sending, receiving) = (Loop::edge(sender.as_fd()?)?, Loop::edge(receiver.as_fd()?)?);
    assert!(sender.prepare_to_wait()? && receiver.prepare_to_wait()?);
    client.disconnect()?;
    // The first half reads the event, and the second must still hear of it.
    sending.sleep();
    assert_error!(
        sending.until_error(|| sender.prepare_to_wait()),
        Error::Disconnected
    );
    receiving.sleep();
    assert_error!(
        receiving.until_error(|| receiver.prepare_to_wait()),
        Error::Disconnected
    );
    Ok(())
}

fn a_listener_wakes_the_loop_for_each_request() -> Result<()> {
    let listener = bind(&Config::default())?;
    let outside = Loop::edge(listener.as_fd())?;
    assert!(listener.try_get_request()?.is_none());
    assert!(!outside.wakes_within(Some(MOMENT)));
    let address = listener.local_addr();
    let connect = move || Connector::resolve(address, &Config::default())?.connect();
    let clients: Vec<_> = (0..4).map(|_| thread::spawn(connect)).collect();
    let mut servers = Vec::new();
    while servers.len() < clients.len() {
        outside.sleep();
        while let Some(request) = listener.try_get_request()? {
            servers.push(request.accept_nowait(&[])?);
        }
    }
    clients
        .into_iter()
        .try_for_each(|client| Ok(client.join().unwrap().map(drop)?))
}
