//! One past each limit is refused quickly and clearly, in bounded memory.
//!
//! `docs/guarantees.md` lists the limits that other suites hold.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use harness::{Result, Usage, assert_error, bind, bounded, device, pair};
use memmap2::{MmapMut, MmapOptions};
use rdma_cm::{Config, Connector, Dispatcher, Domain, Error};

harness::tests![
    the_deepest_queues_work_and_one_more_is_refused,
    a_message_one_byte_too_long_is_refused,
    a_whole_message_one_byte_past_1_gib_is_refused,
    a_buffer_one_byte_too_large_is_refused,
    one_thread_too_many_is_refused,
    one_request_past_the_backlog_is_turned_away,
];

/// Runs a call that must do next to nothing.
#[track_caller]
fn cheaply<T>(call: impl FnOnce() -> T) -> T {
    let peak_kib = || Usage::status("VmHWM").unwrap();
    let before = peak_kib();
    let outcome = bounded(Duration::ZERO, call);
    assert!(peak_kib() < before + 4096, "it took over 4 MiB");
    outcome
}

/// Bytes that cost no memory unless they are copied.
fn untouched(length: usize) -> Result<MmapMut> {
    Ok((MmapOptions::new().len(length).no_reserve_swap()).map_anon()?)
}

fn the_deepest_queues_work_and_one_more_is_refused() -> Result<()> {
    let listener = bind(&Config::default())?;
    for with_depth in [Config::send_depth, Config::recv_depth] {
        let refusal = |depth| {
            let config = with_depth(Config::default(), depth);
            let connector = Connector::resolve(listener.local_addr(), &config).unwrap();
            match cheaply(|| connector.connect()) {
                Err(Error::TooLarge { limit, .. }) => limit as u32,
                other => panic!("a depth of {depth} gave {other:?}"),
            }
        };
        let limit = refusal(u32::MAX);
        assert_eq!(refusal(limit + 1), limit);

        let (mut client, mut server) = pair(&with_depth(Config::default(), limit), 1, 4)?;
        client.send(b"deep")?;
        assert_eq!(server.get_recv_completion()?.data(), b"deep");
    }
    Ok(())
}

fn a_message_one_byte_too_long_is_refused() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 1, 4)?;
    let most = client.max_message_size();
    let message = untouched(most + 1)?;
    let outcome = cheaply(|| client.send(&message));
    assert_error!(outcome, Error::TooLarge { limit, .. } if limit == most as u64);
    client.send(b"next")?;
    assert_eq!(server.get_recv_completion()?.data(), b"next");
    Ok(())
}

fn a_whole_message_one_byte_past_1_gib_is_refused() -> Result<()> {
    const GIB: usize = 1 << 30;
    let listener = rdma_msg::Listener::bind(harness::address())?;
    let address = listener.local_addr();
    let server = thread::spawn(move || listener.accept()?.recv());
    let mut client = rdma_msg::connect(address)?;
    let message = untouched(GIB + 1)?;
    for outcome in cheaply(|| [client.send_slice(&message), client.try_feed(&message[..])]) {
        assert_error!(outcome, rdma_msg::Error::TooLarge { limit: GIB, .. });
    }
    client.send("next")?;
    assert_eq!(server.join().unwrap()?.unwrap(), "next");
    Ok(())
}

fn a_buffer_one_byte_too_large_is_refused() -> Result<()> {
    let domain = Domain::new(&device()?)?;
    let outcome = cheaply(|| domain.alloc(Domain::MAX_BUFFER_SIZE + 1));
    assert_error!(outcome, Error::TooLarge { limit, .. } if limit == 1 << 31);
    Ok(())
}

fn one_thread_too_many_is_refused() -> Result<()> {
    let outcome = cheaply(|| Dispatcher::new(4097));
    assert_error!(outcome, Error::TooLarge { limit: 4096, .. });
    Ok(())
}

fn one_request_past_the_backlog_is_turned_away() -> Result<()> {
    const BACKLOG: u32 = 2;
    let config = (Config::default().backlog(BACKLOG)).connect_timeout(Duration::MAX);
    let listener = bind(&config)?;
    let (tell, outcomes) = mpsc::channel();
    for _ in 0..=BACKLOG {
        let connector = Connector::resolve(listener.local_addr(), &config)?;
        let tell = tell.clone();
        thread::spawn(move || tell.send(connector.connect()).unwrap());
    }
    let first = bounded(Duration::from_secs(1), || outcomes.recv())?;
    let text = assert_error!(first, Error::Rejected { .. });
    assert!(text.contains("backlog of 2 requests is full"), "{text}");
    for _ in 0..BACKLOG {
        let _server = listener.get_request()?.accept()?;
        outcomes.recv()??;
    }
    assert!(listener.try_get_request()?.is_none());
    Ok(())
}
