//! The retry settings that a RoCE or InfiniBand queue pair really ends up with.

use std::ffi::c_int;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use harness::{Result, assert_error, bind, eventually, pair, skip};
use libloading::Library;
use rdma_cm::raw::ibv_qp;
use rdma_cm::{Config, Connector, Endpoint, Error, Interest, RecvHalf, Status, Transport};

use crate::event_loop::Loop;

harness::tests![
    private_data_leaves_the_retry_counts_at_their_defaults,
    a_late_receive_costs_the_peer_a_short_pause,
    configured_values_reach_both_queue_pairs,
    running_out_of_receiver_retries_is_an_error_that_says_so,
    a_failed_send_ends_a_wait_that_is_not_for_sends,
    a_receive_half_hears_of_a_send_that_failed_before_its_post,
    a_solicited_only_receive_half_hears_of_a_failed_send,
    a_failed_send_ends_a_loop_of_tries,
];

/// `struct ibv_qp_attr`: its first field, and those from byte 128 on.
#[repr(C, align(8))]
#[derive(Default)]
struct Attributes {
    state: u32,
    between: [u32; 31],
    min_rnr_timer: u8,
    port_num: u8,
    timeout: u8,
    retry_cnt: u8,
    rnr_retry: u8,
    after: [u8; 11],
}

fn require_retries() -> Result<()> {
    match harness::device()?.transport() {
        Transport::Iwarp => skip("iWARP leaves retries to TCP"),
        _ => Ok(()),
    }
}

fn query(endpoint: &Endpoint) -> Result<Attributes> {
    type Query = unsafe extern "C" fn(*mut ibv_qp, *mut Attributes, c_int, *mut [u64; 8]) -> c_int;
    const STATE_TIMEOUT_RETRIES_RNR_TIMER: c_int = 1 | 1 << 9 | 1 << 10 | 1 << 11 | 1 << 15;
    let qp = endpoint.raw().context("no queue pair")?.qp;
    let (mut attributes, mut initial) = Default::default();
    // SAFETY: the queue pair is alive, and both results have the size of their C types.
    let code = unsafe {
        let library = Library::new("libibverbs.so.1")?;
        let query = library.get::<Query>(b"ibv_query_qp")?;
        query(
            qp,
            &mut attributes,
            STATE_TIMEOUT_RETRIES_RNR_TIMER,
            &mut initial,
        )
    };
    assert_eq!(code, 0);
    Ok(attributes)
}

fn await_failure(endpoint: &Endpoint) -> Result<()> {
    const IBV_QPS_ERR: u32 = 6;
    eventually(|| Ok(query(endpoint)?.state == IBV_QPS_ERR))
}

/// A client whose send has failed on the device, which it has not yet noticed, and its server.
fn after_a_failed_send(config: Config) -> Result<(Endpoint, Endpoint)> {
    require_retries()?;
    let (mut client, server) = pair(&config.rnr_retry_count(1), 0, 0)?;
    client.send(b"no receive")?;
    await_failure(&client)?;
    Ok((client, server))
}

fn private_data_leaves_the_retry_counts_at_their_defaults() -> Result<()> {
    require_retries()?;
    let listener = bind(&Config::default())?;
    let connector = Connector::resolve(listener.local_addr(), &Config::default())?;
    let client = thread::spawn(|| connector.connect_with(b"hello"));
    let server = listener.get_request()?.accept_with(b"welcome")?;
    for endpoint in [&client.join().unwrap()?, &server] {
        let found = query(endpoint)?;
        assert_eq!((found.retry_cnt, found.rnr_retry), (6, 7));
    }
    Ok(())
}

fn a_late_receive_costs_the_peer_a_short_pause() -> Result<()> {
    require_retries()?;
    let (client, server) = pair(&Config::default(), 0, 0)?;
    // 12 stands for 0.64 ms. rdma_cm would leave 0, which stands for 655 ms.
    assert_eq!(
        (query(&client)?.min_rnr_timer, query(&server)?.min_rnr_timer),
        (12, 12)
    );
    Ok(())
}

fn configured_values_reach_both_queue_pairs() -> Result<()> {
    require_retries()?;
    let config = Config::default()
        .retry_count(3)
        .rnr_retry_count(2)
        .rnr_timer(Duration::from_micros(20))
        .ack_timeout(Duration::from_millis(67));
    let (client, server) = pair(&config, 0, 0)?;
    for found in [query(&client)?, query(&server)?] {
        assert_eq!(
            (
                found.retry_cnt,
                found.rnr_retry,
                found.min_rnr_timer,
                found.timeout
            ),
            (3, 2, 2, 14)
        );
    }
    Ok(())
}

fn running_out_of_receiver_retries_is_an_error_that_says_so() -> Result<()> {
    require_retries()?;
    let (mut client, mut server) = pair(&Config::default().rnr_retry_count(1), 0, 0)?;
    client.send(b"no receive")?;
    assert_error!(
        client.flush(),
        Error::Failed {
            status: Status::RNR_RETRIES_EXCEEDED,
            ..
        }
    );
    assert_error!(server.wait(Interest::NONE, None), Error::Disconnected);
    Ok(())
}

fn a_failed_send_ends_a_wait_that_is_not_for_sends() -> Result<()> {
    type Form = fn(Endpoint) -> Result<Error>;
    let forms: [Form; 4] = [
        |mut whole| Ok(whole.wait(Interest::NONE, None).unwrap_err()),
        |mut whole| Ok(whole.wait(Interest::RECV, None).unwrap_err()),
        |mut whole| {
            await_failure(&whole)?;
            whole.post_recv(whole.alloc(1)?)?;
            Ok(whole.get_recv_completion().unwrap_err())
        },
        |mut whole| {
            whole.post_recv(whole.alloc(1)?)?;
            let (_sender, mut receiver) = whole.split();
            Ok(receiver.get_recv_completion().unwrap_err())
        },
    ];
    require_retries()?;
    // The pause lets the wait begin before the send fails.
    let config = Config::default()
        .rnr_retry_count(1)
        .rnr_timer(Duration::from_millis(100));
    for (index, form) in forms.into_iter().enumerate() {
        // Only with keepalive can a receive half look at the send queue.
        let keepalive = (index == 3).then_some(Duration::from_secs(10));
        let (mut client, _server) = pair(&config.clone().keepalive(keepalive), 0, 0)?;
        client.send(b"no receive")?;
        assert_error!(
            Err::<(), _>(form(client)?),
            Error::Failed {
                status: Status::RNR_RETRIES_EXCEEDED,
                ..
            }
        );
    }
    Ok(())
}

/// rxe never flushes a receive that is posted after the failure.
fn a_receive_half_hears_of_a_send_that_failed_before_its_post() -> Result<()> {
    type Form = fn(&mut RecvHalf) -> Result<()>;
    let post: Form = |half| Ok(half.post_recv(half.alloc(1)?).map(drop)?);
    let forms: [(bool, Form); 4] = [
        (false, |half| Ok(half.get_recv_completion().map(drop)?)),
        (false, |half| {
            eventually(|| Ok(half.try_get_recv_completion()?.is_some()))
        }),
        (false, |half| {
            Ok(Loop::edge(half.as_fd()?)?.until_error(|| half.prepare_to_wait())?)
        }),
        (true, |half| {
            Loop::level(half.as_fd()?)?.sleep();
            Ok(half.get_recv_completion().map(drop)?)
        }),
    ];
    for (prepares_first, form) in forms {
        let (client, _server) = after_a_failed_send(Config::default())?;
        let (_sender, mut receiver) = client.split();
        assert!(!prepares_first || receiver.prepare_to_wait()?);
        post(&mut receiver)?;
        let error = form(&mut receiver).unwrap_err();
        assert!(
            matches!(error.downcast_ref(), Some(Error::Failed { .. })),
            "{error}"
        );
    }
    Ok(())
}

fn a_solicited_only_receive_half_hears_of_a_failed_send() -> Result<()> {
    type Form = fn(&mut RecvHalf) -> Result<()>;
    let forms: [Form; 2] = [
        |half| Ok(half.get_recv_completion().map(drop)?),
        |half| Ok(Loop::edge(half.as_fd()?)?.until_error(|| half.prepare_to_wait())?),
    ];
    require_retries()?;
    // The pause lets the wait begin before the send fails.
    let config = Config::default()
        .solicited_only(true)
        .rnr_retry_count(1)
        .rnr_timer(Duration::from_millis(100));
    for form in forms {
        let (client, _server) = pair(&config, 0, 0)?;
        let (mut sender, mut receiver) = client.split();
        receiver.post_recv(receiver.alloc(1)?)?;
        sender.send(b"no receive")?;
        let error = form(&mut receiver).unwrap_err();
        assert!(
            matches!(error.downcast_ref(), Some(Error::Failed { .. })),
            "{error}"
        );
    }
    Ok(())
}

fn a_failed_send_ends_a_loop_of_tries() -> Result<()> {
    let (mut client, _server) = after_a_failed_send(Config::default())?;
    client.post_recv(client.alloc(1)?)?;
    let error = eventually(|| Ok(client.try_get_recv_completion()?.is_some())).unwrap_err();
    assert!(
        matches!(error.downcast_ref(), Some(Error::Failed { .. })),
        "{error}"
    );
    Ok(())
}
