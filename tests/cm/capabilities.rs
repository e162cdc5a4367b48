//! Asking for more than the device has.

use harness::{Result, address, assert_error, device, pair, skip};
use rdma_cm::{
    Access, Capabilities, Config, Connector, Error, Listener, SendOptions, SharedReceiveQueue,
};

use crate::fixtures::{deliver, holding, new_domain, pattern};

harness::tests![
    inline_size_read_depth_and_segments_are_clamped,
    missing_immediate_data_is_unsupported,
    missing_atomics_are_unsupported,
    missing_solicited_only_waits_are_unsupported,
    missing_shared_receive_queues_are_unsupported,
    missing_datagrams_are_unsupported,
];

fn inline_size_read_depth_and_segments_are_clamped() -> Result<()> {
    let greedy = Config::default()
        .inline_size(u32::MAX)
        .initiator_depth(u8::MAX)
        .responder_resources(u8::MAX)
        .max_segments(u32::MAX)
        .send_depth(300);
    let (mut client, mut server) = pair(&greedy, 0, 0)?;
    let inline = client.inline_size();
    assert!((1..u32::MAX as usize).contains(&inline));
    for size in [inline, inline + 1] {
        server.post_recv(server.alloc(size)?)?;
        client.send(&pattern(1, size))?;
        assert!(server.get_recv_completion()?.data() == pattern(1, size));
    }

    let mut region = server.domain().region(3, Access::READ)?;
    region.write_at(0, b"far")?;
    for _ in 0..290 {
        client.post_read(client.alloc(3)?, region.remote())?;
    }
    for _ in 0..290 {
        assert_eq!(client.get_send_completion()?.data(), b"far");
    }

    let most = client.device().capabilities().max_segments as usize;
    server.post_recv(server.alloc(most)?)?;
    client.post_send(vec![holding(client.domain(), b"x")?.freeze(); most])?;
    assert_eq!(server.get_recv_completion()?.data(), vec![b'x'; most]);
    Ok(())
}

fn require_missing(has: impl Fn(&Capabilities) -> bool) -> Result<()> {
    match has(device()?.capabilities()) {
        true => skip("the device has it"),
        false => Ok(()),
    }
}

fn missing_immediate_data_is_unsupported() -> Result<()> {
    require_missing(|can| can.immediate_data)?;
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    let region = server.domain().region(8, Access::WRITE)?;
    let options = SendOptions::default().immediate(1);
    for refusal in [
        client.post_send_with(client.alloc(8)?, options),
        client.post_write_with(client.alloc(8)?, region.remote(), options),
    ] {
        let refusal = refusal.expect_err("it took immediate data");
        assert!(matches!(refusal.error, Error::Unsupported(_)) && refusal.buffer.is_some());
    }
    deliver(&mut client, &mut server)
}

fn missing_atomics_are_unsupported() -> Result<()> {
    require_missing(|can| can.atomics)?;
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    let domain = server.domain();
    assert_error!(domain.region(8, Access::ATOMIC), Error::Unsupported(_));
    let region = domain.region(8, Access::WRITE)?;
    let at = region.remote();
    assert_error!(client.post_fetch_add(at, 1), Error::Unsupported(_));
    assert_error!(client.post_compare_swap(at, 0, 1), Error::Unsupported(_));
    deliver(&mut client, &mut server)
}

fn missing_shared_receive_queues_are_unsupported() -> Result<()> {
    require_missing(|can| can.shared_receive_queues)?;
    let queue = SharedReceiveQueue::new(&new_domain()?, 8);
    assert_error!(queue, Error::Unsupported(_));
    Ok(())
}

fn connecting_is_unsupported(config: &Config) -> Result<()> {
    let listener = Listener::bind(address(), &Config::default())?;
    let outcome = Connector::resolve(listener.local_addr(), config).and_then(Connector::connect);
    assert_error!(outcome, Error::Unsupported(_));
    Ok(())
}

fn missing_solicited_only_waits_are_unsupported() -> Result<()> {
    require_missing(|can| can.solicited_only_waits)?;
    connecting_is_unsupported(&Config::default().solicited_only(true))
}

fn missing_datagrams_are_unsupported() -> Result<()> {
    require_missing(|can| can.datagrams)?;
    let config = Config::default().datagram(true);
    assert_error!(Listener::bind(address(), &config), Error::Unsupported(_));
    connecting_is_unsupported(&config)
}
