//! rdma-msg's `serve`.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use harness::{Child, Result, address, assert_error, example, peer};
use rdma_msg::serve::{Client, Handler, Server};
use rdma_msg::{Bytes, Config, Connection, Error, Listener, connect, connect_with};

use crate::crowd::{leave_free, starve_on_request};

harness::tests![
    messages_of_every_size_come_back_in_order,
    a_sleeping_handler_and_a_flood_do_not_hold_up_the_others,
    a_client_that_does_not_read_pauses_only_itself,
    a_late_reply_reaches_a_client_that_has_finished,
    too_many_deferred_replies_pause_the_client,
    a_broadcast_skips_a_client_that_does_not_read,
    the_last_messages_of_a_client_that_has_left_are_handled,
    a_panic_an_error_and_a_dropped_client_each_close_once,
    a_client_past_the_limit_is_told_why_and_gets_in_later,
    shutdown_answers_what_has_arrived_and_finishes_cleanly,
    shutdown_aborts_a_reply_that_outlasts_the_grace,
    a_server_with_no_descriptors_left_rests_and_recovers,
    the_kv_example_checks_its_replies;
    peers: starved_server,
];

const LONG: Duration = Duration::from_secs(50);
const A_WHILE: Duration = Duration::from_millis(300);

fn echo(message: Bytes, client: &mut Client) -> rdma_msg::Result<()> {
    client.send(message)
}

fn round_trip(connection: &mut Connection, message: &[u8]) -> Result<()> {
    connection.send_slice(message)?;
    assert_eq!(connection.recv()?.as_deref(), Some(message));
    Ok(())
}

struct Reporting<F>(F, Sender<rdma_msg::Result<()>>);

impl<F: Handler> Handler for Reporting<F> {
    fn on_message(&mut self, message: Bytes, client: &mut Client) -> rdma_msg::Result<()> {
        self.0.on_message(message, client)
    }

    fn on_close(&mut self, outcome: rdma_msg::Result<()>) {
        let _ = self.1.send(outcome);
    }
}

/// A server whose clients each get a copy of `handler`, and the outcomes of their closes.
fn serve(
    threads: usize,
    handler: impl Fn(Bytes, &mut Client) -> rdma_msg::Result<()> + Clone + Send + Sync + 'static,
) -> Result<(Server, Receiver<rdma_msg::Result<()>>)> {
    let (closed, closes) = channel();
    let factory = move |_: &mut Client| Reporting(handler.clone(), closed.clone());
    Ok((Listener::bind(address())?.serve(threads, factory)?, closes))
}

fn messages_of_every_size_come_back_in_order() -> Result<()> {
    let (server, closes) = serve(2, |message, client| match message.len() % 3 {
        0 => client.send(message),
        1 => client.send_slice(&message),
        _ => client.feed(message),
    })?;
    let sizes = [0, 1, 2, 243, 244, 245, 4097, 70_000, 8, 3_000_001, 5, 5, 5];
    let messages = Vec::from_iter((0..).zip(sizes).map(|(fill, size)| vec![fill; size]));
    let mut connection = connect(server.local_addr())?;
    (messages.iter()).try_for_each(|message| round_trip(&mut connection, message))?;
    (messages.iter()).try_for_each(|message| connection.send_slice(message))?;
    connection.finish()?;
    for message in messages {
        assert!(connection.recv()?.unwrap() == message);
    }
    assert_eq!(connection.recv()?, None);
    Ok(closes.recv()??)
}

fn a_sleeping_handler_and_a_flood_do_not_hold_up_the_others() -> Result<()> {
    let gate = Arc::new(Barrier::new(2));
    let inner_gate = gate.clone();
    let (server, _) = serve(2, move |message, client| {
        // It sleeps for a second, and then for as long as the others need.
        if message == "sleep" {
            inner_gate.wait();
            thread::sleep(Duration::from_secs(1));
            inner_gate.wait();
        }
        if message == "flood" {
            Ok(())
        } else {
            client.send(message)
        }
    })?;
    let join = || connect(server.local_addr());
    let (mut slow, mut flooder, mut others) = (join()?, join()?, [join()?, join()?, join()?]);
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let flood = scope.spawn(|| {
            while !stop.load(Relaxed) {
                flooder.feed("flood")?;
            }
            round_trip(&mut flooder, b"done")
        });
        slow.send("sleep")?;
        gate.wait();
        for round in 0..10 {
            for other in &mut others {
                (0..4).try_for_each(|index| other.send_slice(&[round, index]))?;
            }
            for (other, index) in (0..3).flat_map(|other| (0..4).map(move |index| (other, index))) {
                assert_eq!(others[other].recv()?.unwrap(), [round, index][..]);
            }
        }
        gate.wait();
        stop.store(true, Relaxed);
        assert_eq!(slow.recv()?.unwrap(), "sleep");
        flood.join().unwrap()
    })
}

/// Blocks until `counter` has stopped changing.
fn settled(counter: &AtomicUsize) -> usize {
    let mut last = 0;
    loop {
        thread::sleep(A_WHILE);
        match counter.load(Relaxed) {
            now if now == last && now > 0 => return now,
            now => last = now,
        }
    }
}

fn a_client_that_does_not_read_pauses_only_itself() -> Result<()> {
    const REQUESTS: usize = 200;
    let handled = Arc::new(AtomicUsize::new(0));
    let counter = handled.clone();
    let (server, _) = serve(1, move |message, client| {
        counter.fetch_add(1, Relaxed);
        client.send(message.repeat(if message.len() == 1 { 20_000 } else { 1 }))
    })?;
    let mut deaf = connect(server.local_addr())?;
    (0..REQUESTS).try_for_each(|number| deaf.feed([number as u8]))?;
    deaf.flush()?;
    assert!(settled(&handled) < 10);
    round_trip(&mut connect(server.local_addr())?, b"still served")?;
    for number in 0..REQUESTS {
        assert!(deaf.recv()?.unwrap() == [number as u8; 20_000][..]);
    }
    Ok(())
}

fn a_late_reply_reaches_a_client_that_has_finished() -> Result<()> {
    let (promise, promises) = channel();
    let (server, closes) = serve(1, move |_, client| {
        client.handle().send("first")?;
        promise.send(client.defer()).unwrap();
        client.send("second")
    })?;
    let mut connection = connect(server.local_addr())?;
    connection.send("question")?;
    connection.finish()?;
    assert_eq!(connection.recv()?.unwrap(), "first");
    assert_eq!(connection.recv()?.unwrap(), "second");
    assert_error!(connection.recv_timeout(A_WHILE), Error::TimedOut { .. });

    let deferred = promises.recv()?;
    let handle = deferred.handle().clone();
    deferred.send("answer")?;
    drop(deferred);
    assert_eq!(connection.recv()?.unwrap(), "answer");
    assert_eq!(connection.recv()?, None);
    closes.recv()??;
    assert!(handle.is_closed());
    assert_error!(handle.send("too late"), Error::Finished);
    Ok(())
}

fn too_many_deferred_replies_pause_the_client() -> Result<()> {
    let (promise, promises) = channel();
    let (server, _) = serve(1, move |_, client| {
        promise.send(client.defer()).unwrap();
        Ok(())
    })?;
    let mut connection = connect(server.local_addr())?;
    (0..1025).try_for_each(|_| connection.feed(""))?;
    connection.flush()?;
    let mut outstanding = Vec::from_iter(promises.iter().take(1024));
    assert!(promises.recv_timeout(A_WHILE).is_err());
    outstanding.pop();
    drop(promises.recv()?);
    Ok(())
}

fn a_broadcast_skips_a_client_that_does_not_read() -> Result<()> {
    let (joined, members) = channel();
    let listener = Listener::bind_with(address(), &Config::default().push_backlog(50_000))?;
    let server = listener.serve(1, move |client| {
        joined.send(client.handle()).unwrap();
        echo
    })?;
    let (mut reader, to_reader) = (connect(server.local_addr())?, members.recv()?);
    let (mut deaf, to_deaf) = (connect(server.local_addr())?, members.recv()?);
    let mut taken = Vec::new();
    for number in 0..200 {
        let news = Bytes::from(vec![number; 1000]);
        to_reader.send(news.clone())?;
        match to_deaf.send(news.clone()) {
            Err(Error::WouldBlock) => {}
            sent => taken.push(sent.map(|()| news.clone())?),
        }
        assert_eq!(reader.recv()?.unwrap(), news);
    }
    assert!((48..120).contains(&taken.len()), "{}", taken.len());
    to_deaf.close();
    for news in taken {
        assert_eq!(deaf.recv()?.unwrap(), news);
    }
    assert_eq!(deaf.recv()?, None);
    to_reader.abort();
    assert_error!(reader.recv(), Error::CutOff);
    Ok(())
}

fn the_last_messages_of_a_client_that_has_left_are_handled() -> Result<()> {
    let ((heard, record), gate) = (channel(), Arc::new(Barrier::new(2)));
    let inner_gate = gate.clone();
    let (server, closes) = serve(1, move |message, client| {
        if message[0] == 0 {
            inner_gate.wait();
        }
        heard.send(message[0]).unwrap();
        client.send(vec![0; 100_000])
    })?;
    let mut connection = connect(server.local_addr())?;
    (0..10).try_for_each(|number| connection.send_slice(&[number]))?;
    connection.close()?;
    gate.wait();
    assert_error!(closes.recv()?, Error::PeerLeft | Error::Transport(_));
    assert_eq!(Vec::from_iter(record.try_iter()), Vec::from_iter(0..10));
    Ok(())
}

fn a_panic_an_error_and_a_dropped_client_each_close_once() -> Result<()> {
    let (server, closes) = serve(1, |message, client| {
        assert!(message != "panic", "on purpose");
        client.send(message.clone())?;
        if message == "fail" {
            Err(Error::Protocol("nonsense".into()))
        } else {
            Ok(())
        }
    })?;
    let join = || connect(server.local_addr());
    let (mut bystander, mut panics, mut fails) = (join()?, join()?, join()?);

    panics.send("panic")?;
    assert_error!(panics.recv(), Error::CutOff);
    assert_error!(closes.recv()?, Error::Transport(rdma_cm::Error::Panicked));
    round_trip(&mut fails, b"fail")?;
    assert_error!(fails.recv(), Error::CutOff);
    assert_error!(closes.recv()?, Error::Protocol(_));
    round_trip(&mut bystander, b"still served")?;
    drop(bystander);
    assert_error!(closes.recv()?, Error::CutOff);

    assert_eq!(server.connections(), 0);
    assert!(server.shutdown(LONG));
    assert_eq!(closes.iter().count(), 0);
    Ok(())
}

fn a_client_past_the_limit_is_told_why_and_gets_in_later() -> Result<()> {
    let (closed, closes) = channel();
    let listener = Listener::bind_with(address(), &Config::default().max_connections(2))?;
    let server = listener.serve(2, move |_| Reporting(echo, closed.clone()))?;
    let join = || connect(server.local_addr());
    let (first, _second) = (join()?, join()?);
    let text = assert_error!(join(), Error::Transport(rdma_cm::Error::Rejected { .. }));
    assert!(text.contains("limit of 2 connections"), "{text}");
    first.close()?;
    closes.recv()??;
    round_trip(&mut join()?, b"in at last")
}

fn shutdown_answers_what_has_arrived_and_finishes_cleanly() -> Result<()> {
    let (promise, promises) = channel();
    let (server, closes) = serve(1, move |message, client| {
        thread::sleep(Duration::from_millis(20));
        promise.send((client.defer(), message)).unwrap();
        Ok(())
    })?;
    let address = server.local_addr();
    let (mut idle, mut busy) = (connect(address)?, connect(address)?);
    (0..10).try_for_each(|number| busy.feed([number]))?;
    busy.flush()?;
    let first = promises.recv()?;
    let shutdown = thread::spawn(move || server.shutdown(LONG));
    assert_eq!(idle.recv()?, None);
    for (deferred, message) in [first].into_iter().chain(promises.iter().take(9)) {
        deferred.send(message)?;
    }
    for number in 0..10 {
        assert_eq!(busy.recv()?.unwrap(), [number][..]);
    }
    assert_eq!(busy.recv()?, None);
    assert!(shutdown.join().unwrap());
    assert_eq!(
        closes.iter().collect::<rdma_msg::Result<Vec<()>>>()?.len(),
        2
    );
    assert_error!(
        connect(address),
        Error::Transport(rdma_cm::Error::Refused { .. })
    );
    Ok(())
}

fn shutdown_aborts_a_reply_that_outlasts_the_grace() -> Result<()> {
    let (promise, promises) = channel();
    let (server, closes) = serve(1, move |_, client| {
        promise.send(client.defer()).unwrap();
        Ok(())
    })?;
    let mut connection = connect(server.local_addr())?;
    connection.send("question")?;
    let deferred = promises.recv()?;
    assert!(!server.shutdown(A_WHILE));
    assert_error!(closes.try_recv()?, Error::Transport(rdma_cm::Error::Closed));
    assert_error!(
        deferred.send("answer"),
        Error::Transport(rdma_cm::Error::Closed)
    );
    assert_error!(connection.recv(), Error::CutOff);
    Ok(())
}

fn starved_server(_: &[String]) -> Result<()> {
    let (server, _) = serve(2, echo)?;
    println!("{}", server.local_addr());
    starve_on_request()
}

fn a_server_with_no_descriptors_left_rests_and_recovers() -> Result<()> {
    let mut server = Child::spawn(&mut peer(starved_server)?)?;
    let address = server.line()?;
    let mut earlier = connect(&address)?;
    round_trip(&mut earlier, b"before")?;

    let hasty = Config::default().connect_timeout(Duration::from_millis(500));
    let attempt = || round_trip(&mut connect_with(&address, &hasty)?, b"hello");
    leave_free(&mut server, 1)?;
    let text = assert_error!(
        connect(&address),
        Error::Transport(rdma_cm::Error::Rejected { .. })
    );
    assert!(text.contains("ulimit -n"), "{text}");

    let before = leave_free(&mut server, 0)?;
    assert!(attempt().is_err());
    thread::sleep(Duration::from_secs(1));
    let used = leave_free(&mut server, 0)? - before;
    assert!(used < Duration::from_millis(500), "it spun for {used:?}");
    // A client that is already in must not suffer, whatever it then does.
    round_trip(&mut earlier, &vec![1; 3_000_000])?;
    round_trip(&mut earlier, b"meanwhile")?;

    // Set-up runs short at a later step each time.
    for free in 1..8 {
        leave_free(&mut server, free)?;
        drop(attempt());
    }
    leave_free(&mut server, 64)?;
    round_trip(&mut connect(&address)?, b"after")?;
    round_trip(&mut earlier, b"after")
}

fn the_kv_example_checks_its_replies() -> Result<()> {
    let arguments = "--clients 24 --idle 3 --requests 333 --json".split(' ');
    let output = example("kv")?.args(arguments).output()?;
    assert!(output.status.success(), "{output:?}");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    assert!(report["requests_per_s"].as_f64() > Some(0.0), "{report}");

    let (impostor, _) = serve(1, |_, client| client.send("+"))?;
    let address = impostor.local_addr().to_string();
    let output = example("kv")?.args(["--connect", &address]).output()?;
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(output.stderr, b"error: the reply to request 1 is wrong\n");
    Ok(())
}
