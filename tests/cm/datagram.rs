//! Datagram endpoints.

use std::net::SocketAddr;
use std::time::Duration;

use harness::{Result, assert_error, bind, connect_pair, ip, ip6, pair};
use rdma_cm::{Config, Connector, Endpoint, Error, Listener, RemoteSlice, SendOptions};

use crate::fixtures::{deliver, holding, pattern, require};

harness::tests![
    a_datagram_fills_its_buffer_with_no_header,
    an_oversize_datagram_is_refused,
    a_datagram_too_long_for_its_receive_is_never_cut_short,
    the_answer_follows_the_route_over_ipv4,
    the_answer_follows_the_route_over_ipv6,
    a_route_is_needed_and_must_be_the_endpoints_own,
    a_connection_has_no_routes,
    reads_writes_and_atomics_are_unsupported,
    a_wait_times_out_and_the_endpoint_goes_on,
    the_send_queue_never_clogs,
    a_look_up_says_why_it_failed,
];

fn config() -> Result<Config> {
    require("datagrams", |can| can.datagrams)?;
    Ok(Config::default().datagram(true))
}

fn a_datagram_fills_its_buffer_with_no_header() -> Result<()> {
    let (mut client, mut server) = pair(&config()?, 0, 0)?;
    for size in [0, 1, 39, 40, 41, 200, client.max_message_size()] {
        let bytes = pattern(size, size);
        server.post_recv(server.alloc(size)?)?;
        client.send(&bytes)?;
        let datagram = server.get_recv_completion()?;
        assert_eq!((datagram.byte_len(), datagram.data()), (size, &*bytes));
    }
    Ok(())
}

fn an_oversize_datagram_is_refused() -> Result<()> {
    let (mut client, mut server) = pair(&config()?, 0, 0)?;
    let mtu = client.max_message_size() as u64;
    assert!([256, 512, 1024, 2048, 4096].contains(&mtu));
    assert_eq!(server.max_message_size() as u64, mtu);
    let bytes = vec![0; mtu as usize + 1];
    assert_error!(client.send(&bytes), Error::TooLarge { limit, .. } if limit == mtu);
    let posted = client.post_send(holding(client.domain(), &bytes)?);
    assert_error!(posted.map_err(Error::from), Error::TooLarge { .. });
    deliver(&mut client, &mut server)
}

fn a_datagram_too_long_for_its_receive_is_never_cut_short() -> Result<()> {
    let (mut client, mut server) = pair(&config()?, 1, 4)?;
    client.send(b"12345")?;
    client.send(b"fits")?;
    // A device may drop it, or fail the receive.
    match server.get_recv_completion() {
        Ok(datagram) => assert_eq!(datagram.data(), b"fits"),
        Err(error) => assert!(matches!(error, Error::MessageTooLong { capacity: 4 })),
    }
    Ok(())
}

fn answer(server: &mut Endpoint) -> Result<()> {
    let question = server.get_recv_completion()?;
    let route = server.route_to_sender(&question)?;
    let options = SendOptions::default().route(&route).immediate(42);
    server.post_send_with(question.into_buffer(), options)?;
    Ok(())
}

fn the_answer_follows_the_route(address: SocketAddr) -> Result<()> {
    let listener = Listener::bind(address, &config()?)?;
    let connect = || connect_pair(&listener, &config()?, |_| Ok(()), |_| Ok(()));
    let mut pairs = [connect()?, connect()?];
    for (index, (client, server)) in (0..).zip(&mut pairs) {
        server.post_recv(server.alloc(1)?)?;
        client.post_recv(client.alloc(1)?)?;
        client.send(&[index])?;
    }
    for (index, (client, server)) in (0..2).zip(&mut pairs).rev() {
        answer(server)?;
        let echo = client.get_recv_completion()?;
        assert_eq!((echo.data(), echo.immediate()), (&[index][..], Some(42)));
    }
    Ok(())
}

fn the_answer_follows_the_route_over_ipv4() -> Result<()> {
    the_answer_follows_the_route((ip(), 0).into())
}

fn the_answer_follows_the_route_over_ipv6() -> Result<()> {
    the_answer_follows_the_route((ip6()?, 0).into())
}

fn a_route_is_needed_and_must_be_the_endpoints_own() -> Result<()> {
    let (mut client, mut server) = pair(&config()?, 1, 8)?;
    let text = assert_error!(server.send(b"to whom?"), Error::InvalidInput(_));
    assert!(text.contains("route_to_sender"));

    client.send(b"hello")?;
    let datagram = server.get_recv_completion()?;
    assert_error!(client.route_to_sender(&datagram), Error::InvalidInput(_));
    let route = server.route_to_sender(&datagram)?;
    let posted = client.post_send_with(client.alloc(0)?, SendOptions::default().route(&route));
    assert_error!(posted.map_err(Error::from), Error::InvalidInput(_));
    Ok(())
}

fn a_connection_has_no_routes() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 1, 8)?;
    client.send(b"hello")?;
    let message = server.get_recv_completion()?;
    assert_error!(server.route_to_sender(&message), Error::InvalidInput(_));
    Ok(())
}

fn reads_writes_and_atomics_are_unsupported() -> Result<()> {
    let (mut client, mut server) = pair(&config()?, 0, 0)?;
    let remote = RemoteSlice::new(4096, 1, 8);
    let read = client.post_read(client.alloc(8)?, remote);
    assert_error!(read.map_err(Error::from), Error::Unsupported(_));
    let write = client.post_write(client.alloc(8)?, remote);
    assert_error!(write.map_err(Error::from), Error::Unsupported(_));
    assert_error!(client.post_fetch_add(remote, 1), Error::Unsupported(_));
    deliver(&mut client, &mut server)
}

fn a_wait_times_out_and_the_endpoint_goes_on() -> Result<()> {
    let (mut client, mut server) = pair(&config()?, 2, 8)?;
    let waited = server.get_recv_completion_timeout(Duration::from_millis(20));
    assert_error!(waited, Error::TimedOut { .. });
    client.send(b"late")?;
    assert_eq!(server.get_recv_completion()?.data(), b"late");
    server.disconnect()?;
    assert_error!(server.get_recv_completion(), Error::Closed);
    Ok(())
}

fn the_send_queue_never_clogs() -> Result<()> {
    let (mut client, _server) = pair(&config()?.send_depth(4), 0, 0)?;
    (0..500).try_for_each(|size| client.send(&pattern(0, size % 256)))?;
    client.flush()?;
    assert_eq!(client.stats().send.messages, 500);
    Ok(())
}

fn a_look_up_says_why_it_failed() -> Result<()> {
    let listener = bind(&config()?)?;
    let address = listener.local_addr();
    let connector = Connector::resolve(address, &config()?)?;
    let client = std::thread::spawn(move || connector.connect_with(b"may I?"));
    let request = listener.get_request()?;
    assert!(request.private_data().starts_with(b"may I?"));
    request.reject(b"no")?;
    let outcome = client.join().expect("it panicked");
    assert_error!(outcome, Error::Rejected { ref data, .. } if data.starts_with(b"no"));

    drop(listener);
    let outcome = Connector::resolve(address, &config()?)?.connect();
    assert_error!(outcome, Error::Refused { .. });
    Ok(())
}
