//! `Dispatcher`, its handlers and its handles.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use harness::{Result, Usage, assert_error, bind};
use rdma_cm::dispatcher::{Courier, Handler, Next, Source, Turn};
use rdma_cm::{Config, Device, Dispatcher, Endpoint, Error, RecvCompletion, SendCompletion};

use crate::support::*;

harness::tests![
    a_sleeping_handler_and_a_flood_do_not_hold_up_the_others,
    one_thread_serves_a_quiet_client_during_a_flood,
    a_panic_costs_only_its_own_connection,
    messages_sent_just_before_the_peer_left_are_handled,
    a_handler_that_removes_itself_hears_no_more_and_its_reply_arrives,
    a_removal_during_a_turn_closes_once_after_it,
    a_handle_wakes_at_once_or_at_the_latest_time_given,
    a_crowd_that_only_timers_woke_goes_straight_back_to_sleep,
    a_handler_that_is_polled_in_a_slow_crowd_hears_that_its_peer_left,
    sources_that_yield_between_pieces_of_work_are_not_made_to_rest,
    a_paused_handler_keeps_its_messages_past_the_end,
    a_full_queue_reports_room_and_completions_in_order,
    a_server_can_speak_first,
    shutdown_closes_every_connection_and_refuses_new_ones,
    shutdown_aborts_what_outlasts_the_grace,
    a_dispatcher_needs_a_sensible_number_of_threads,
    couriers_that_are_made_at_once_share_one_thread,
];

const LONG: Duration = Duration::from_secs(50);

/// Keeps a window of numbered messages in flight until `stop`, and checks their order.
fn flood(mut client: Endpoint, stop: Arc<AtomicBool>) -> thread::JoinHandle<Result<()>> {
    thread::spawn(move || {
        let window = RECEIVES as u64;
        for number in (0u64..).take_while(|_| !stop.load(Relaxed)) {
            if let Some(answered) = number.checked_sub(window) {
                expect(&mut client, &answered.to_be_bytes())?;
            }
            client.send(&number.to_be_bytes())?;
        }
        Ok(())
    })
}

fn served(dispatcher: &Dispatcher, handler: impl Handler) -> Result<Endpoint> {
    let (client, server) = pair()?;
    dispatcher.add(server, handler)?;
    Ok(client)
}

fn a_sleeping_handler_and_a_flood_do_not_hold_up_the_others() -> Result<()> {
    let (dispatcher, stop) = (Dispatcher::new(2)?, Arc::new(AtomicBool::new(false)));
    let flooding = flood(served(&dispatcher, Echo::plain().0)?, stop.clone());
    let mut others = Vec::new();
    for _ in 0..4 {
        others.push(served(&dispatcher, Echo::plain().0)?);
    }
    // It sleeps for a second, and then for as long as the others need.
    let gate = Arc::new(Barrier::new(2));
    let inner_gate = gate.clone();
    let sleeper = Echo::with(move |_, _| {
        inner_gate.wait();
        thread::sleep(Duration::from_secs(1));
        inner_gate.wait();
    });
    let mut slow = served(&dispatcher, sleeper.0)?;
    slow.send(b"slow")?;
    gate.wait();
    for round in 0..20u8 {
        for client in &mut others {
            (0..4).try_for_each(|index| client.send(&[round, index]))?;
        }
        for client in &mut others {
            (0..4).try_for_each(|index| expect(client, &[round, index]))?;
        }
    }
    gate.wait();
    expect(&mut slow, b"slow")?;
    stop.store(true, Relaxed);
    flooding.join().unwrap()
}

fn one_thread_serves_a_quiet_client_during_a_flood() -> Result<()> {
    let (dispatcher, stop) = (Dispatcher::new(1)?, Arc::new(AtomicBool::new(false)));
    // Slower than its client, so its queue never runs dry.
    let plodder = Echo::with(|_, _| thread::sleep(Duration::from_millis(2)));
    let flooding = flood(served(&dispatcher, plodder.0)?, stop.clone());
    let mut quiet = served(&dispatcher, Echo::plain().0)?;
    (0..20).try_for_each(|round| round_trip(&mut quiet, &[round]))?;
    stop.store(true, Relaxed);
    flooding.join().unwrap()
}

fn a_panic_costs_only_its_own_connection() -> Result<()> {
    let dispatcher = Dispatcher::new(1)?;
    let mut bystander = served(&dispatcher, Echo::plain().0)?;
    let (handler, closes) = Echo::with(|_, _| panic!("on purpose"));
    let mut victim = served(&dispatcher, handler)?;
    assert_error!(round_trip(&mut victim, b"boom"), Error::Disconnected);
    assert!(matches!(only_close(closes), Error::Panicked));
    Ok(round_trip(&mut bystander, b"still here")?)
}

/// Reports each message, while it is allowed to take them. A wake-up allows that.
struct Recorder {
    wanted: bool,
    heard: Sender<Result<Vec<u8>, Error>>,
}

impl Handler for Recorder {
    fn on_recv(&mut self, _: &mut Endpoint, got: RecvCompletion, _: &Turn) -> rdma_cm::Result<()> {
        assert!(self.wanted);
        self.heard.send(Ok(got.data().to_vec())).unwrap();
        Ok(())
    }

    fn on_wake(&mut self, _: &mut Endpoint, _: &Turn) -> rdma_cm::Result<()> {
        self.wanted = true;
        Ok(())
    }

    fn wants_messages(&self) -> bool {
        self.wanted
    }

    fn on_close(&mut self, cause: Error) {
        self.heard.send(Err(cause)).unwrap();
    }
}

fn last_messages_reach(wanted: bool) -> Result<()> {
    let (dispatcher, (mut client, server)) = (Dispatcher::new(1)?, pair()?);
    let (heard, record) = channel();
    let handle = dispatcher.add(server, Recorder { wanted, heard })?;
    (0..10).try_for_each(|number| client.send(&[number]))?;
    client.disconnect()?;
    if !wanted {
        assert!(record.recv_timeout(Duration::from_millis(400)).is_err());
        handle.wake();
    }
    for number in 0..10 {
        assert_eq!(record.recv()??, [number]);
    }
    assert_error!(record.recv()?, Error::Disconnected);
    assert!(record.recv().is_err(), "something came after the close");
    Ok(())
}

fn messages_sent_just_before_the_peer_left_are_handled() -> Result<()> {
    last_messages_reach(true)
}

fn a_paused_handler_keeps_its_messages_past_the_end() -> Result<()> {
    last_messages_reach(false)
}

fn a_handler_that_removes_itself_hears_no_more_and_its_reply_arrives() -> Result<()> {
    let (dispatcher, (mut client, server)) = (Dispatcher::new(2)?, pair()?);
    client.send(b"first")?;
    client.send(b"second")?;
    client.flush()?;
    let (handler, closes) = Echo::with(|_, turn| turn.remove());
    dispatcher.add(server, handler)?;
    expect(&mut client, b"first")?;
    assert_error!(client.get_recv_completion(), Error::Disconnected);
    assert!(matches!(only_close(closes), Error::Closed));
    Ok(())
}

fn a_removal_during_a_turn_closes_once_after_it() -> Result<()> {
    let (dispatcher, (mut client, server)) = (Dispatcher::new(2)?, pair()?);
    let gate = Arc::new(Barrier::new(2));
    let inner_gate = gate.clone();
    let (handler, closes) = Echo::with(move |_, _| {
        inner_gate.wait();
        inner_gate.wait();
    });
    let handle = dispatcher.add(server, handler)?;
    client.send(b"last")?;
    gate.wait();
    handle.remove();
    handle.remove();
    assert!(closes.recv_timeout(Duration::from_millis(100)).is_err());
    gate.wait();
    expect(&mut client, b"last")?;
    assert!(matches!(only_close(closes), Error::Closed));

    // The handle is stale now, and must not reach whoever has its place.
    while dispatcher.sources() > 0 {
        thread::yield_now();
    }
    let mut successor = served(&dispatcher, Echo::plain().0)?;
    handle.remove();
    (0..3).try_for_each(|round| Ok(round_trip(&mut successor, &[round])?))
}

/// Says "open" and "woken".
struct Announcer;

impl Handler for Announcer {
    fn on_open(&mut self, endpoint: &mut Endpoint, _: &Turn) -> rdma_cm::Result<()> {
        endpoint.try_send(b"open")
    }

    fn on_recv(&mut self, _: &mut Endpoint, _: RecvCompletion, _: &Turn) -> rdma_cm::Result<()> {
        Ok(())
    }

    fn on_wake(&mut self, endpoint: &mut Endpoint, _: &Turn) -> rdma_cm::Result<()> {
        endpoint.try_send(b"woken")
    }

    fn on_shutdown(&mut self, endpoint: &mut Endpoint, _: &Turn) -> rdma_cm::Result<()> {
        endpoint.try_send(b"staying")
    }
}

/// Keepalive wakes idle connections in crowds.
fn a_crowd_that_only_timers_woke_goes_straight_back_to_sleep() -> Result<()> {
    const CROWD: usize = 32;
    /// Has work in its first turn only, and reports whether each later one would poll on.
    struct Quiet(UnixDatagram, Device, Sender<bool>);
    impl Source for Quiet {
        fn as_fd(&self) -> rdma_cm::Result<BorrowedFd<'_>> {
            Ok(self.0.as_fd())
        }

        fn turn(&mut self, turn: &Turn<'_>) -> Next {
            if !turn.is_woken() {
                turn.spend();
            }
            let _ = self.2.send(turn.keeps_polling(&self.1));
            Next::Sleep
        }
    }
    let (dispatcher, device, (report, turns)) =
        (Dispatcher::new(1)?, harness::device()?, channel());
    let mut handles = Vec::new();
    for _ in 0..CROWD {
        let source = Quiet(UnixDatagram::unbound()?, device.clone(), report.clone());
        handles.push(dispatcher.registry().add_source(source)?);
        turns.recv()?;
    }
    let soon = Instant::now() + Duration::from_millis(100);
    handles.iter().for_each(|handle| handle.wake_at(soon));
    assert!(turns.iter().take(CROWD).all(|polls_on| !polls_on));
    Ok(())
}

fn a_handler_that_is_polled_in_a_slow_crowd_hears_that_its_peer_left() -> Result<()> {
    const CROWD: usize = 20;
    struct Slow(UnixDatagram, Sender<()>);
    impl Source for Slow {
        fn as_fd(&self) -> rdma_cm::Result<BorrowedFd<'_>> {
            Ok(self.0.as_fd())
        }

        fn turn(&mut self, turn: &Turn<'_>) -> Next {
            thread::sleep(Duration::from_millis(3));
            match self.1.send(()).is_err() || turn.is_shutting_down() {
                true => Next::Close,
                false => Next::Yield,
            }
        }
    }
    let (dispatcher, (tell, turns)) = (Dispatcher::new(1)?, channel());
    let (handler, closes) = Echo::plain();
    let mut client = served(&dispatcher, handler)?;
    for _ in 0..CROWD {
        (dispatcher.registry()).add_source(Slow(UnixDatagram::unbound()?, tell.clone()))?;
    }
    round_trip(&mut client, b"now it is polled")?;
    client.disconnect()?;
    turns.try_iter().count();
    assert!(matches!(only_close(closes), Error::Disconnected));
    // Polling by itself would have gone on for 64.
    let rounds = turns.try_iter().count() / CROWD;
    assert!(rounds < 40, "it took {rounds} rounds");
    Ok(())
}

fn sources_that_yield_between_pieces_of_work_are_not_made_to_rest() -> Result<()> {
    const TURNS: usize = 200;
    /// Works through each turn, and reports how often its thread has slept.
    struct Busy(UnixDatagram, Sender<usize>);
    impl Source for Busy {
        fn as_fd(&self) -> rdma_cm::Result<BorrowedFd<'_>> {
            Ok(self.0.as_fd())
        }

        fn turn(&mut self, _: &Turn<'_>) -> Next {
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(200) {}
            match self.1.send(harness::own_sleeps().unwrap()) {
                Ok(()) => Next::Yield,
                Err(_) => Next::Close,
            }
        }
    }
    let (dispatcher, (report, turns)) = (Dispatcher::new(1)?, channel());
    for report in [report.clone(), report] {
        (dispatcher.registry()).add_source(Busy(UnixDatagram::unbound()?, report))?;
    }
    // From here on each round has both.
    turns.try_iter().for_each(drop);
    let sleeps: Vec<_> = turns.into_iter().take(TURNS).collect();
    // A page fault or a lock may count as a sleep too, but not in nearly every round.
    assert!(sleeps[TURNS - 1] - sleeps[0] < TURNS / 4, "{sleeps:?}");
    Ok(())
}

fn a_handle_wakes_at_once_or_at_the_latest_time_given() -> Result<()> {
    let (dispatcher, (mut client, server)) = (Dispatcher::new(2)?, pair()?);
    let handle = dispatcher.add(server, Announcer)?;
    expect(&mut client, b"open")?;
    for _ in 0..100 {
        handle.wake();
        expect(&mut client, b"woken")?;
    }
    let soon = Instant::now() + Duration::from_millis(100);
    handle.wake_at(soon + 10 * LONG);
    handle.wake_at(soon);
    expect(&mut client, b"woken")?;
    assert!(Instant::now() >= soon);
    let extra = client.get_recv_completion_timeout(Duration::from_millis(100));
    assert_error!(extra, Error::TimedOut { .. });
    Ok(())
}

fn a_full_queue_reports_room_and_completions_in_order() -> Result<()> {
    const COUNT: u8 = 100;
    struct Source {
        posted: u8,
        completed: Sender<u8>,
    }
    impl Handler for Source {
        fn on_recv(
            &mut self,
            to: &mut Endpoint,
            _: RecvCompletion,
            turn: &Turn,
        ) -> rdma_cm::Result<()> {
            self.on_room(to, turn)
        }

        fn on_sent(
            &mut self,
            _: &mut Endpoint,
            sent: SendCompletion,
            _: &Turn,
        ) -> rdma_cm::Result<()> {
            self.completed.send(sent.into_buffer().unwrap()[0]).unwrap();
            Ok(())
        }

        fn on_room(&mut self, endpoint: &mut Endpoint, _: &Turn) -> rdma_cm::Result<()> {
            while self.posted < COUNT {
                let mut buffer = endpoint.alloc(1)?;
                buffer.extend_from_slice(&[self.posted])?;
                match endpoint.post_send(buffer).map_err(Error::from) {
                    Err(Error::QueueFull) => break,
                    posted => posted.map(|_| self.posted += 1)?,
                }
            }
            Ok(())
        }
    }
    let (mut client, server) = harness::pair(&Config::default().send_depth(2), COUNT.into(), 1)?;
    let (dispatcher, (completed, completions)) = (Dispatcher::new(1)?, channel());
    dispatcher.add(
        server,
        Source {
            posted: 0,
            completed,
        },
    )?;
    client.send(&[])?;
    for number in 0..COUNT {
        expect(&mut client, &[number])?;
        assert_eq!(completions.recv()?, number);
    }
    Ok(())
}

fn a_server_can_speak_first() -> Result<()> {
    let (dispatcher, listener) = (Dispatcher::new(1)?, bind(&Config::default())?);
    let address = listener.local_addr();
    dispatcher.listen(listener, |request, registry| {
        registry
            .add(request.accept_nowait(&[])?, Announcer)
            .map(drop)
    })?;
    for _ in 0..3 {
        expect(&mut connect(address, &Config::default())?, b"open")?;
    }
    Ok(())
}

fn shutdown_closes_every_connection_and_refuses_new_ones() -> Result<()> {
    let pairs = [pair()?, pair()?, pair()?];
    let threads = Usage::now()?.threads;
    let dispatcher = Dispatcher::new(3)?;
    let registry = dispatcher.registry().clone();
    let mut served = Vec::new();
    for (mut client, server) in pairs {
        let (handler, closes) = Echo::plain();
        dispatcher.add(server, handler)?;
        round_trip(&mut client, b"hello")?;
        served.push((client, closes));
    }
    assert!(dispatcher.shutdown(LONG));
    for (mut client, closes) in served {
        assert!(matches!(closes.try_recv()?, Error::Closed));
        assert_error!(client.get_recv_completion(), Error::Disconnected);
    }
    while Usage::now()?.threads > threads {
        thread::yield_now();
    }

    let ((_client, server), (handler, closes)) = (pair()?, Echo::plain());
    assert_error!(registry.add(server, handler), Error::Closed);
    assert!(matches!(only_close(closes), Error::Closed));
    Ok(())
}

fn shutdown_aborts_what_outlasts_the_grace() -> Result<()> {
    let dispatcher = Dispatcher::new(1)?;
    let mut client = served(&dispatcher, Announcer)?;
    expect(&mut client, b"open")?;
    assert!(!dispatcher.shutdown(Duration::from_millis(500)));
    expect(&mut client, b"staying")?;
    assert_error!(client.get_recv_completion(), Error::Disconnected);
    Ok(())
}

fn a_dispatcher_needs_a_sensible_number_of_threads() -> Result<()> {
    assert_error!(Dispatcher::new(0), Error::InvalidInput(_));
    assert_error!(Dispatcher::new(usize::MAX), Error::TooLarge { .. });
    Ok(())
}

fn couriers_that_are_made_at_once_share_one_thread() -> Result<()> {
    const MAKERS: usize = 4;
    let (start, (report, threads)) = (Barrier::new(MAKERS), channel());
    let make = || {
        start.wait();
        [(); 200].map(|()| Courier::new().unwrap())
    };
    let couriers =
        thread::scope(|scope| [(); MAKERS].map(|()| scope.spawn(make)).map(|it| it.join()));
    for courier in couriers.into_iter().flat_map(std::result::Result::unwrap) {
        let report = report.clone();
        courier.run_soon(move || report.send(thread::current().id()).unwrap());
    }
    drop(report);
    assert_eq!(threads.iter().collect::<HashSet<_>>().len(), 1);
    Ok(())
}
