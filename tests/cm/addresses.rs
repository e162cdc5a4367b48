//! Addresses, as people type them.

use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::thread;
use std::time::Duration;

use harness::{Result, assert_error, bind, bounded, ip, ip6, skip, vacant_address};
use rdma_cm::{Config, Connector, Endpoint, Error, Listener, Provider};

use crate::fixtures::exchange;

harness::tests![
    port_zero_gets_a_port_and_both_ends_know_their_addresses,
    ipv6_works,
    a_wildcard_listener_is_reached_at_the_devices_address,
    the_ipv6_wildcard_serves_both_families,
    an_ipv4_address_written_as_ipv6_works,
    localhost_works_on_the_soft_provider,
    each_address_of_a_name_is_tried_with_the_posted_receives,
    a_malformed_address_is_an_error_that_shows_the_form,
    a_taken_port_is_an_error_that_says_so,
];

/// Connects to `listener` by the name `address`, and shows that the connection works.
fn reach(listener: &Listener, address: impl ToSocketAddrs + Debug) -> Result<(Endpoint, Endpoint)> {
    complete(listener, Connector::resolve(address, &Config::default())?)
}

fn complete(listener: &Listener, mut connector: Connector) -> Result<(Endpoint, Endpoint)> {
    connector.post_recv(connector.alloc(64)?)?;
    let client = thread::spawn(|| connector.connect().unwrap());
    let mut request = listener.get_request()?;
    request.post_recv(request.alloc(64)?)?;
    let asked_for = request.local_addr();
    let (mut server, mut client) = (request.accept()?, client.join().unwrap());
    assert_eq!(asked_for, client.peer_addr());
    exchange(&mut client, &mut server)?;
    Ok((client, server))
}

fn listen_and_reach(bound: IpAddr, dialled: IpAddr) -> Result<()> {
    let listener = Listener::bind(SocketAddr::new(bound, 0).to_string(), &Config::default())?;
    let port = listener.local_addr().port();
    assert!(port != 0 && listener.local_addr().ip() == bound.to_canonical());
    let (client, server) = reach(&listener, SocketAddr::new(dialled, port).to_string())?;
    assert_eq!(
        client.peer_addr(),
        SocketAddr::new(dialled.to_canonical(), port)
    );
    assert_eq!(server.local_addr(), client.peer_addr());
    assert_eq!(server.peer_addr(), client.local_addr());
    Ok(())
}

fn port_zero_gets_a_port_and_both_ends_know_their_addresses() -> Result<()> {
    listen_and_reach(ip(), ip())
}

fn ipv6_works() -> Result<()> {
    listen_and_reach(ip6()?, ip6()?)
}

/// Keeps a wildcard TCP listener off the host's real interfaces.
fn isolate() -> Result<()> {
    if Provider::detect()? == Provider::Soft {
        harness::Network::new()?;
    }
    Ok(())
}

fn a_wildcard_listener_is_reached_at_the_devices_address() -> Result<()> {
    isolate()?;
    let any = if ip().is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    listen_and_reach(any, ip())
}

fn the_ipv6_wildcard_serves_both_families() -> Result<()> {
    isolate()?;
    listen_and_reach(Ipv6Addr::UNSPECIFIED.into(), ip6()?)?;
    listen_and_reach(Ipv6Addr::UNSPECIFIED.into(), ip())
}

fn an_ipv4_address_written_as_ipv6_works() -> Result<()> {
    let IpAddr::V4(plain) = ip() else {
        return skip("the device's address is not IPv4");
    };
    listen_and_reach(plain.to_ipv6_mapped().into(), plain.to_ipv6_mapped().into())
}

fn localhost_works_on_the_soft_provider() -> Result<()> {
    if Provider::detect()? != Provider::Soft {
        return skip("devices are reached at their own addresses");
    }
    for name in ["localhost:0", "127.0.0.1:0"] {
        let listener = Listener::bind(name, &Config::default())?;
        reach(
            &listener,
            format!("localhost:{}", listener.local_addr().port()),
        )?;
    }
    Ok(())
}

fn each_address_of_a_name_is_tried_with_the_posted_receives() -> Result<()> {
    let config = Config::default();
    let listener = bind(&config)?;
    let (live, dead) = (listener.local_addr(), vacant_address(ip())?);
    let dead6 = vacant_address(ip6()?)?;
    let (client, _server) = reach(&listener, &[dead6, dead, live][..])?;
    assert_eq!(client.peer_addr(), live);

    let silent = bind(&config)?;
    let patience = config.clone().connect_timeout(Duration::from_secs(4));
    let connector = Connector::resolve(&[silent.local_addr(), live][..], &patience)?;
    let (client, _server) = bounded(Duration::from_secs(4), || complete(&listener, connector))?;
    assert_eq!(client.peer_addr(), live);

    let outcome = Connector::resolve(&[dead6, dead][..], &config)?.connect();
    assert_error!(outcome, Error::Refused { .. });
    Ok(())
}

fn a_malformed_address_is_an_error_that_shows_the_form() -> Result<()> {
    let config = Config::default();
    for typed in [
        "",
        "7471",
        "127.0.0.1",
        "127.0.0.1:",
        "127.0.0.1:65536",
        "127.0.0.1:http",
        "[::1]",
        "a\0:1",
    ] {
        let bound = assert_error!(Listener::bind(typed, &config), Error::InvalidInput(_));
        let resolved = assert_error!(Connector::resolve(typed, &config), Error::InvalidInput(_));
        for text in [bound, resolved] {
            assert!(
                text.contains(&format!("{typed:?}")) && text.contains("host:port"),
                "{text}"
            );
        }
    }
    assert_error!(
        Connector::resolve(&[][..] as &[SocketAddr], &config),
        Error::InvalidInput(_)
    );
    Ok(())
}

fn a_taken_port_is_an_error_that_says_so() -> Result<()> {
    let listener = bind(&Config::default())?;
    let address = listener.local_addr();
    let any = if ip().is_ipv4() { "0.0.0.0" } else { "::" };
    for second in [address, SocketAddr::new(any.parse()?, address.port())] {
        let error = Listener::bind(second, &Config::default()).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::AddrInUse, "{error}");
        assert!(error.to_string().contains("another port"), "{error}");
    }
    reach(&listener, address).map(drop)
}
