//! Life without root, under a small `ulimit -l`.

use harness::{Result, assert_error, device, pair, skip};
use rdma_cm::{Access, Config, Error};
use rustix::process::{Resource, Rlimit, Uid, geteuid, getrlimit, setrlimit};

use crate::fixtures::{deliver, new_domain, pattern, require};

harness::tests![
    twenty_busy_default_endpoints_fit_in_8_mib,
    past_the_limit_the_error_names_memlock_and_the_remedy,
    every_pool_gives_up_its_free_memory_before_pinning_fails,
    a_limit_of_zero_is_named_too,
    a_device_that_pins_nothing_ignores_the_limit,
    a_send_waits_for_earlier_copies_and_gives_its_own_back,
];

const MIB: usize = 1 << 20;

/// This must come first, because the kernel refuses descriptors that another user opened.
fn become_a_user_limited_to(bytes: usize) -> Result<()> {
    let (limit, highest) = (Some(bytes as u64), getrlimit(Resource::Memlock).maximum);
    if highest.is_some() && highest < limit {
        return skip("the hard limit on locked memory is lower than this test's");
    }
    let (current, maximum) = (limit, limit);
    setrlimit(Resource::Memlock, Rlimit { current, maximum })?;
    if geteuid().is_root() {
        const NOBODY: u32 = 65_534;
        rustix::thread::set_thread_uid(Uid::from_raw(NOBODY))?;
    }
    Ok(())
}

fn twenty_busy_default_endpoints_fit_in_8_mib() -> Result<()> {
    become_a_user_limited_to(8 * MIB)?;
    let pairs = (0..10).map(|_| pair(&Config::default(), 32, 4096));
    for (client, server) in &mut pairs.collect::<Result<Vec<_>>>()? {
        (0..32).try_for_each(|seed| client.send(&pattern(seed, 4096)))?;
        for seed in 0..32 {
            assert!(server.get_recv_completion()?.data() == pattern(seed, 4096));
        }
    }
    Ok(())
}

fn past_the_limit_the_error_names_memlock_and_the_remedy() -> Result<()> {
    become_a_user_limited_to(MIB)?;
    require("pinned memory", |can| can.pins_memory)?;
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    let bytes = pattern(1, 2 * MIB);
    let refusal = client.domain().register(bytes.clone());
    let refusal = refusal.expect_err("it pinned past the limit");
    assert!(refusal.buffer.is_some_and(|returned| returned == bytes));
    for outcome in [
        Err(refusal.error),
        client.alloc(2 * MIB).map(drop),
        client.domain().region(2 * MIB, Access::READ).map(drop),
        client.send(&bytes),
    ] {
        let text = assert_error!(outcome, Error::MemoryLock { limit, .. } if limit == MIB as u64);
        assert!(text.contains("memlock") && text.contains("ulimit -l"));
    }
    deliver(&mut client, &mut server)
}

fn every_pool_gives_up_its_free_memory_before_pinning_fails() -> Result<()> {
    become_a_user_limited_to(MIB)?;
    require("pinned memory", |can| can.pins_memory)?;
    let domain = new_domain()?;
    for size in [MIB / 2, MIB, 3 * MIB / 4] {
        assert_eq!(domain.alloc(size)?.capacity(), size);
    }
    assert_eq!(domain.region(MIB, Access::READ)?.len(), MIB);
    domain.alloc(MIB)?;
    assert_eq!(domain.register(vec![0; MIB / 2])?.len(), MIB / 2);

    domain.alloc(MIB)?;
    assert_eq!(new_domain()?.alloc(MIB)?.capacity(), MIB);

    let small: Vec<_> = std::iter::from_fn(|| domain.alloc(4096).ok()).collect();
    assert_eq!(small.len() * 4096, MIB);
    Ok(())
}

fn a_limit_of_zero_is_named_too() -> Result<()> {
    become_a_user_limited_to(0)?;
    require("pinned memory", |can| can.pins_memory)?;
    assert_error!(new_domain()?.alloc(1), Error::MemoryLock { limit: 0, .. });
    Ok(())
}

fn a_device_that_pins_nothing_ignores_the_limit() -> Result<()> {
    become_a_user_limited_to(0)?;
    if device()?.capabilities().pins_memory {
        return skip("the device pins memory");
    }
    let (mut client, mut server) = pair(&Config::default(), 1, MIB)?;
    client.send(&pattern(1, MIB))?;
    assert!(server.get_recv_completion()?.data() == pattern(1, MIB));
    Ok(())
}

fn a_send_waits_for_earlier_copies_and_gives_its_own_back() -> Result<()> {
    const SIZE: usize = MIB / 4;
    // Room for the receives, and for one copy but not two.
    become_a_user_limited_to(5 * SIZE + SIZE / 2)?;
    require("pinned memory", |can| can.pins_memory)?;
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    for _ in 0..4 {
        server.post_recv(server.alloc(SIZE)?)?;
    }
    let messages = [0, 1, 2, 3].map(|seed| pattern(seed, SIZE));
    messages.iter().try_for_each(|bytes| client.send(bytes))?;
    client.flush()?;
    assert_eq!(new_domain()?.alloc(SIZE)?.capacity(), SIZE);
    for message in messages {
        assert!(server.get_recv_completion()?.data() == message);
    }
    Ok(())
}
