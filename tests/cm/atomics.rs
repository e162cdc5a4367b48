//! Compare-and-swap and fetch-and-add.

use harness::{Result, assert_error, bind, connect_pair, pair};
use rdma_cm::{Access, Config, Error};

use crate::fixtures::{await_end, content, deliver, new_domain, require};

harness::tests![
    each_atomic_returns_the_previous_value,
    adds_from_two_connections_lose_nothing,
    a_short_or_misaligned_target_is_refused_at_the_post,
    a_region_without_atomic_access_fails_the_connection,
];

fn each_atomic_returns_the_previous_value() -> Result<()> {
    require("atomics", |can| can.atomics)?;
    let (mut client, server) = pair(&Config::default(), 0, 0)?;
    let mut region = server.domain().region(24, Access::ATOMIC | Access::READ)?;
    region.write_at(8, &5u64.to_ne_bytes())?;
    let at = region.remote().slice(8..)?;
    for (id, previous) in [
        (client.post_fetch_add(at, 2)?, Some(5)),
        (client.post_compare_swap(at, 6, 100)?, Some(7)),
        (client.post_compare_swap(at, 7, u64::MAX)?, Some(7)),
        (client.post_fetch_add(at, 3)?, Some(u64::MAX)),
        (client.post_read(client.alloc(16)?, at)?, None),
    ] {
        let completion = client.get_send_completion()?;
        assert_eq!(
            (completion.id(), completion.previous_value()),
            (id, previous)
        );
    }
    assert_eq!(content(&region)?, [0, 2, 0].map(u64::to_ne_bytes).concat());
    Ok(())
}

fn adds_from_two_connections_lose_nothing() -> Result<()> {
    require("atomics", |can| can.atomics)?;
    let domain = new_domain()?;
    let counter = domain.region(8, Access::ATOMIC)?;
    let listener = bind(&Config::default().domain(&domain))?;
    let connect = || connect_pair(&listener, &Config::default(), |_| Ok(()), |_| Ok(()));
    let mut pairs = [connect()?, connect()?];
    for turn in 0..200 {
        pairs[turn % 2].0.post_fetch_add(counter.remote(), 1)?;
    }
    let mut tickets = Vec::new();
    for turn in 0..200 {
        tickets.extend(pairs[turn % 2].0.get_send_completion()?.previous_value());
    }
    tickets.sort();
    assert_eq!(tickets, Vec::from_iter(0..200));
    Ok(())
}

fn a_short_or_misaligned_target_is_refused_at_the_post() -> Result<()> {
    require("atomics", |can| can.atomics)?;
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    let region = server.domain().region(16, Access::ATOMIC)?;
    for at in [region.remote().slice(..7)?, region.remote().slice(4..)?] {
        assert_error!(client.post_fetch_add(at, 1), Error::InvalidInput(_));
        assert_error!(client.post_compare_swap(at, 0, 1), Error::InvalidInput(_));
    }
    deliver(&mut client, &mut server)
}

fn a_region_without_atomic_access_fails_the_connection() -> Result<()> {
    require("atomics", |can| can.atomics)?;
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    let region = server.domain().region(8, Access::READ | Access::WRITE)?;
    client.post_fetch_add(region.remote(), 1)?;
    assert_error!(client.get_send_completion(), Error::Failed { .. });
    await_end(&mut server);
    assert_eq!(content(&region)?, [0; 8]);
    Ok(())
}
