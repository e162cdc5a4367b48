//! `SharedReceiveQueue`.

use std::thread;

use harness::{Result, Usage, assert_error, bind, connect_pair};
use rdma_cm::{Access, Config, Endpoint, Error, Listener, SharedReceiveQueue};

use crate::fixtures::{await_end, new_domain, require};

harness::tests![
    each_message_completes_on_its_own_connection,
    a_full_queue_and_a_foreign_buffer_are_refused,
    a_waiter_gets_the_last_message_and_then_the_end,
    a_dropped_connection_gives_back_what_it_had_not_delivered,
    a_connection_that_is_dropped_during_a_burst_gives_every_receive_back,
    a_message_that_is_too_long_ends_only_its_own_connection,
    connections_keep_the_queue_alive_and_then_free_it,
    an_empty_receive_takes_only_an_empty_message,
];

const SIZE: usize = 16;

/// A listener whose connections share a full queue.
struct Server {
    queue: SharedReceiveQueue,
    listener: Listener,
}

impl Server {
    fn new(depth: u32) -> Result<Self> {
        require("shared receive queues", |can| can.shared_receive_queues)?;
        let queue = SharedReceiveQueue::new(&new_domain()?, depth)?;
        for _ in 0..depth {
            queue.post_recv(queue.alloc(SIZE)?)?;
        }
        let listener = bind(&Config::default().shared_receive_queue(&queue))?;
        Ok(Self { queue, listener })
    }

    fn connect(&self) -> Result<(Endpoint, Endpoint)> {
        connect_pair(&self.listener, &Config::default(), |_| Ok(()), |_| Ok(()))
    }

    /// Proves that every receive is there, by using them all at once.
    fn assert_whole(&self, client: &mut Endpoint, server: &mut Endpoint) -> Result<()> {
        let numbers = 0..self.queue.depth() as u8;
        numbers.clone().try_for_each(|n| client.send(&[n]))?;
        for number in numbers {
            assert_eq!(server.get_recv_completion()?.data(), [number]);
        }
        Ok(())
    }
}

fn each_message_completes_on_its_own_connection() -> Result<()> {
    let shared = Server::new(6)?;
    let mut pairs = [shared.connect()?, shared.connect()?, shared.connect()?];
    for round in 0..20 {
        for (index, (client, _)) in (0..).zip(&mut pairs) {
            client.send(&[index, round, 0])?;
            client.send(&[index, round, 1])?;
        }
        for (index, (_, server)) in (0..3).zip(&mut pairs).rev() {
            let messages = [server.get_recv_completion()?, server.get_recv_completion()?];
            assert_eq!(messages[0].data(), [index, round, 0]);
            assert_eq!(messages[1].data(), [index, round, 1]);
            let [first, second] = messages;
            server.post_recv(first.into_buffer())?;
            shared.queue.post_recv(second.into_buffer())?;
        }
    }
    Ok(())
}

fn a_full_queue_and_a_foreign_buffer_are_refused() -> Result<()> {
    let Server { queue, .. } = Server::new(3)?;
    let full = queue.post_recv(queue.alloc(SIZE)?);
    let full = full.expect_err("it took a fourth");
    assert!(matches!(full.error, Error::QueueFull) && full.buffer.is_some());

    let empty = SharedReceiveQueue::new(queue.domain(), 1)?;
    let foreign = empty.post_recv(new_domain()?.alloc(SIZE)?);
    assert_error!(foreign.map_err(Error::from), Error::InvalidInput(_));
    let too_deep = SharedReceiveQueue::new(queue.domain(), u32::MAX);
    assert_error!(too_deep, Error::TooLarge { .. });
    Ok(())
}

fn a_waiter_gets_the_last_message_and_then_the_end() -> Result<()> {
    let shared = Server::new(10)?;
    for _ in 0..10 {
        let (mut client, mut server) = shared.connect()?;
        let leaver = thread::spawn(move || client.send(b"last"));
        assert_eq!(server.get_recv_completion()?.data(), b"last");
        assert_error!(server.get_recv_completion(), Error::Disconnected);
        leaver.join().expect("it panicked")?;
    }
    Ok(())
}

fn a_dropped_connection_gives_back_what_it_had_not_delivered() -> Result<()> {
    let shared = Server::new(40)?;
    let (mut client, mut server) = shared.connect()?;
    let (mut chatty, mut ignored) = shared.connect()?;
    (0..40).try_for_each(|_| chatty.send(b"never collected"))?;
    // The Read's answer shows that the messages before it have been placed.
    let region = shared.queue.domain().region(1, Access::READ)?;
    chatty.post_read(chatty.alloc(1)?, region.remote())?;
    chatty.get_send_completion()?;

    let first = ignored.get_recv_completion()?;
    drop(ignored);
    shared.queue.post_recv(first.into_buffer())?;
    shared.assert_whole(&mut client, &mut server)
}

fn a_connection_that_is_dropped_during_a_burst_gives_every_receive_back() -> Result<()> {
    let shared = Server::new(100)?;
    let (mut client, mut server) = shared.connect()?;
    for _ in 0..10 {
        let (mut chatty, mut ignored) = shared.connect()?;
        let burst = thread::spawn(move || (0..100).try_for_each(|_| chatty.send(b"more")));
        let first = ignored.get_recv_completion()?;
        drop(ignored);
        shared.queue.post_recv(first.into_buffer())?;
        // It may or may not have got them all out.
        let _ = burst.join().expect("it panicked");
    }
    shared.assert_whole(&mut client, &mut server)
}

fn a_message_that_is_too_long_ends_only_its_own_connection() -> Result<()> {
    let shared = Server::new(4)?;
    let (mut client, mut server) = shared.connect()?;
    let (mut wordy, mut its_server) = shared.connect()?;
    wordy.send(&[0; SIZE + 1])?;
    assert_error!(
        its_server.get_recv_completion(),
        Error::MessageTooLong { capacity: SIZE }
    );
    await_end(&mut wordy);
    shared.assert_whole(&mut client, &mut server)
}

fn connections_keep_the_queue_alive_and_then_free_it() -> Result<()> {
    let before = Usage::now()?.pinned_kib;
    let (mut client, mut server) = Server::new(4)?.connect()?;
    client.send(b"hello")?;
    assert_eq!(server.get_recv_completion()?.data(), b"hello");
    drop((client, server));
    assert_eq!(Usage::now()?.pinned_kib, before);
    Ok(())
}

fn an_empty_receive_takes_only_an_empty_message() -> Result<()> {
    let shared = Server::new(2)?;
    let (mut client, mut server) = shared.connect()?;
    shared.assert_whole(&mut client, &mut server)?;
    server.post_recv(server.alloc(0)?)?;
    server.post_recv(server.alloc(0)?)?;
    client.send(&[])?;
    assert_eq!(server.get_recv_completion()?.byte_len(), 0);
    client.send(&[1; 100])?;
    assert_error!(
        server.get_recv_completion(),
        Error::MessageTooLong { capacity: 0 }
    );
    Ok(())
}
