//! Accepting and connecting.

use std::os::fd::AsFd;

use harness::{Result, assert_error};
use rdma_msg::{Canceller, Config, Error};

use crate::support::*;

harness::tests![
    accepting_can_time_out_be_cancelled_or_not_wait,
    a_wrong_handshake_is_rejected_with_its_reason_and_skipped,
    a_client_that_never_speaks_delays_nobody,
    a_server_that_speaks_something_else_is_named,
];

fn accepting_can_time_out_be_cancelled_or_not_wait() -> Result<()> {
    let canceller = Canceller::new()?;
    let listener = bind(&Config::default().canceller(&canceller))?;
    assert_error!(listener.try_accept(), Error::WouldBlock);
    assert_error!(listener.accept_timeout(BRIEFLY), Error::TimedOut { .. });
    canceller.cancel();
    assert_error!(listener.accept(), Error::Cancelled);

    let address = listener.local_addr();
    let client = spawn(move || Ok(rdma_msg::connect(address)?));
    let mut server = loop {
        match listener.try_accept() {
            Err(Error::WouldBlock) => sleep_on(&[listener.as_fd()])?,
            outcome => break outcome?,
        }
    };
    assert_eq!(client.join()?.peer_addr(), address);
    assert_error!(server.recv(), Error::Cancelled);
    Ok(())
}

fn a_wrong_handshake_is_rejected_with_its_reason_and_skipped() -> Result<()> {
    let listener = bind(&Config::default())?;
    let address = listener.local_addr();
    let server = spawn(move || echo(listener.accept()?));
    for (hello, reason) in [
        (&b""[..], "wrong magic number"),
        (b"GET / HTTP/1.1", "wrong magic number"),
        (b"RMSG\x02\0\0\0\x40\0\0\0", "version 2"),
        (b"RMSG\x01\0\x20\x08\x40\0\0\0", "cannot grant credits"),
    ] {
        let connector = rdma_cm::Connector::resolve(address, &Default::default())?;
        let text = assert_error!(
            connector.connect_with(hello),
            rdma_cm::Error::Rejected { .. }
        );
        assert!(text.contains(reason), "{text}");
    }
    rdma_msg::connect(address)?.close()?;
    server.join()
}

fn a_client_that_never_speaks_delays_nobody() -> Result<()> {
    let listener = bind(&Config::default())?;
    let address = listener.local_addr();
    let silent = spawn(move || crate::bad_peers::shake_hands(address));
    let mut first = listener.accept()?;
    let _silent = silent.join()?;
    let (mut client, mut second) = pair_through(&listener, &Config::default())?;
    client.send("hello")?;
    assert_eq!(next(&mut second)?, "hello");
    assert_error!(
        first.send_timeout("hello?", BRIEFLY),
        Error::TimedOut { .. }
    );
    Ok(())
}

fn a_server_that_speaks_something_else_is_named() -> Result<()> {
    let listener = harness::bind(&Default::default())?;
    let address = listener.local_addr();
    let server = spawn(move || Ok(listener.get_request()?.accept_nowait(b"")?));
    let text = assert_error!(rdma_msg::connect(address), Error::Protocol(_));
    assert!(text.contains("wrong magic number"), "{text}");
    server.join().map(drop)
}
