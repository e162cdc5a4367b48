//! `Buffer`, and the pool behind `Domain::alloc`.

use std::io::{self, Read, Write};
use std::{mem, thread};

use bytes::BufMut;
use harness::{Result, Usage, assert_error, pair};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};
use rdma_cm::{Access, Buffer, Config, Domain, Error};

use crate::fixtures::{deliver, holding, new_domain, pattern};

harness::tests![
    a_new_buffer_is_empty_aligned_zeroed_and_of_the_exact_capacity,
    writing_past_the_capacity_is_an_error_that_changes_nothing,
    fill_from_reads_until_full_through_short_reads_and_signals,
    fill_from_keeps_what_came_before_an_error,
    an_impossible_size_is_refused,
    a_dropped_buffer_is_reused_without_pinning_more,
    trim_unpins_only_what_is_free,
    the_pool_keeps_a_bounded_amount_of_large_buffers,
    live_buffers_never_overlap,
    threads_share_a_pool,
    a_forgotten_buffer_is_never_handed_out_again,
    a_forgotten_endpoint_keeps_its_posted_buffers,
    memory_and_connections_can_be_dropped_in_any_order,
];

fn a_new_buffer_is_empty_aligned_zeroed_and_of_the_exact_capacity() -> Result<()> {
    let domain = new_domain()?;
    let mut kept = Vec::new();
    for capacity in [0, 1, 63, 64, 65, 513, 4096, 65_535, 65_536, (1 << 20) + 1] {
        let mut buffer = domain.alloc(capacity)?;
        assert_eq!((buffer.len(), buffer.capacity()), (0, capacity));
        assert_eq!(buffer.as_ptr().addr() % 64, 0);
        buffer.set_len(capacity)?;
        assert!(*buffer == vec![0; capacity]);
        buffer.fill(0xff);
        kept.push(buffer);
    }
    Ok(())
}

fn writing_past_the_capacity_is_an_error_that_changes_nothing() -> Result<()> {
    let mut buffer = new_domain()?.alloc(6)?;
    buffer.put_u32(0x6162_6364);
    assert_eq!(buffer.remaining_mut(), 2);
    assert_error!(
        buffer.extend_from_slice(b"efg"),
        Error::TooLarge {
            size: 7,
            limit: 6,
            ..
        }
    );
    assert_error!(buffer.set_len(usize::MAX), Error::TooLarge { .. });
    assert_eq!(&*buffer, b"abcd");

    assert_eq!(buffer.write(b"efg")?, 2);
    let full = buffer.write_all(b"g").map_err(|error| error.kind());
    assert_eq!(full, Err(io::ErrorKind::WriteZero));
    assert_eq!(&*buffer, b"abcdef");
    Ok(())
}

/// A reader that gives each of these outcomes in turn.
struct Script(std::vec::IntoIter<Result<&'static [u8], io::ErrorKind>>);

impl Read for Script {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.next().unwrap_or(Ok(b""))?.read(into)
    }
}

fn fill_from_reads_until_full_through_short_reads_and_signals() -> Result<()> {
    let mut buffer = new_domain()?.alloc(8)?;
    let steps = vec![Ok(&b"ab"[..]), Err(io::ErrorKind::Interrupted), Ok(b"c")];
    assert_eq!(buffer.fill_from(Script(steps.into_iter()))?, 3);

    let mut rest = &b"defghijk"[..];
    assert_eq!(buffer.fill_from(&mut rest)?, 5);
    assert_eq!(buffer.fill_from(&mut rest)?, 0);
    assert_eq!((&*buffer, rest), (&b"abcdefgh"[..], &b"ijk"[..]));
    Ok(())
}

fn fill_from_keeps_what_came_before_an_error() -> Result<()> {
    let mut buffer = new_domain()?.alloc(8)?;
    let steps = vec![Ok(&b"ab"[..]), Err(io::ErrorKind::BrokenPipe)];
    let outcome = buffer.fill_from(Script(steps.into_iter()));
    assert_eq!(
        outcome.map_err(|error| error.kind()),
        Err(io::ErrorKind::BrokenPipe)
    );
    assert_eq!(&*buffer, b"ab");
    Ok(())
}

fn an_impossible_size_is_refused() -> Result<()> {
    let domain = new_domain()?;
    for size in [Domain::MAX_BUFFER_SIZE + 1, usize::MAX] {
        assert_error!(domain.alloc(size), Error::TooLarge { .. });
    }
    assert_error!(domain.region(usize::MAX, Access::READ), Error::Os { .. });
    assert_eq!(domain.pinned_bytes(), 0);
    Ok(())
}

fn a_dropped_buffer_is_reused_without_pinning_more() -> Result<()> {
    let domain = new_domain()?;
    for size in [100, 1 << 20] {
        let address = holding(&domain, &pattern(0, size))?.as_ptr();
        let pinned = domain.pinned_bytes();
        for _ in 0..1000 {
            let again = domain.alloc(size - 1)?;
            assert_eq!(again.as_ptr(), address);
            assert_eq!((again.len(), again.capacity()), (0, size - 1));
        }
        assert_eq!(domain.pinned_bytes(), pinned);
    }
    Ok(())
}

fn trim_unpins_only_what_is_free() -> Result<()> {
    let domain = new_domain()?;
    let before = Usage::now()?.pinned_kib;
    let kept = holding(&domain, b"kept")?;
    let needed = domain.pinned_bytes();
    let sizes = [64, 5000, 60_000, 1 << 20].repeat(4);
    let buffers = sizes.iter().map(|&size| domain.alloc(size));
    drop(buffers.collect::<Result<Vec<_>, _>>()?);
    assert!(domain.pinned_bytes() >= sizes.iter().sum());
    if domain.device().capabilities().pins_memory {
        let pinned_kib = Usage::now()?.pinned_kib - before;
        assert_eq!(pinned_kib * 1024, domain.pinned_bytes());
    }

    domain.trim();
    assert_eq!((domain.pinned_bytes(), &*kept), (needed, &b"kept"[..]));
    drop(kept);
    domain.trim();
    assert_eq!(domain.pinned_bytes(), 0);
    assert_eq!(Usage::now()?.pinned_kib, before);
    Ok(())
}

fn the_pool_keeps_a_bounded_amount_of_large_buffers() -> Result<()> {
    let domain = new_domain()?;
    let buffers = [domain.alloc(40 << 20)?, domain.alloc(40 << 20)?];
    assert_eq!(domain.pinned_bytes(), 80 << 20);
    drop(buffers);
    assert_eq!(domain.pinned_bytes(), 40 << 20);
    Ok(())
}

#[derive(Clone, Debug)]
enum Step {
    Alloc(usize),
    Free(Index),
    Trim,
}

fn live_buffers_never_overlap() -> Result<()> {
    let size = prop_oneof![4 => 0..600usize, 2 => 0..20_000usize, 1 => 55_000..80_000usize];
    let step = prop_oneof![
        6 => size.prop_map(Step::Alloc),
        4 => any::<Index>().prop_map(Step::Free),
        1 => Just(Step::Trim),
    ];
    let mut runner = TestRunner::new(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    });
    let domain = new_domain()?;
    Ok(runner.run(&prop::collection::vec(step, 0..120), |steps| {
        let mut live: Vec<(usize, Buffer)> = Vec::new();
        for (seed, step) in steps.into_iter().enumerate() {
            match step {
                Step::Alloc(size) => {
                    let mut buffer = domain.alloc(size)?;
                    buffer.extend_from_slice(&pattern(seed, size))?;
                    let new = buffer.as_ptr_range();
                    for old in live.iter().map(|(_, old)| old.as_ptr_range()) {
                        prop_assert!(new.end <= old.start || old.end <= new.start);
                    }
                    live.push((seed, buffer));
                }
                Step::Free(_) if live.is_empty() => {}
                Step::Free(index) => drop(live.swap_remove(index.index(live.len()))),
                Step::Trim => domain.trim(),
            }
        }
        for (seed, buffer) in live {
            prop_assert!(*buffer == pattern(seed, buffer.len()));
        }
        domain.trim();
        prop_assert_eq!(domain.pinned_bytes(), 0);
        Ok(())
    })?)
}

fn threads_share_a_pool() -> Result<()> {
    let domain = new_domain()?;
    let churn = |seed| -> Result<()> {
        for size in 0..300 {
            let bytes = pattern(seed, size * 13);
            let buffer = holding(&domain, &bytes)?;
            domain.trim();
            assert!(*buffer == bytes);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [0, 1, 2].map(|seed| scope.spawn(move || churn(seed)));
        let mut threads = threads.into_iter();
        threads.try_for_each(|thread| thread.join().expect("it panicked"))
    })?;
    domain.trim();
    assert_eq!(domain.pinned_bytes(), 0);
    Ok(())
}

fn a_forgotten_buffer_is_never_handed_out_again() -> Result<()> {
    let domain = new_domain()?;
    let buffer = domain.alloc(64)?;
    let (address, pinned) = (buffer.as_ptr(), domain.pinned_bytes());
    mem::forget(buffer);
    domain.trim();
    assert_eq!(domain.pinned_bytes(), pinned);
    assert_ne!(domain.alloc(64)?.as_ptr(), address);
    Ok(())
}

fn a_forgotten_endpoint_keeps_its_posted_buffers() -> Result<()> {
    let (mut client, server) = pair(&Config::default(), 1, 64)?;
    let domain = server.domain().clone();
    mem::forget(server);
    domain.trim();
    let mine = holding(&domain, &[7; 64])?;

    // The Read's answer shows that the message before it has been placed.
    let region = domain.region(1, Access::READ)?;
    client.send(&[9; 64])?;
    client.post_read(client.alloc(1)?, region.remote())?;
    client.get_send_completion()?;
    assert_eq!(*mine, [7; 64]);
    Ok(())
}

fn memory_and_connections_can_be_dropped_in_any_order() -> Result<()> {
    let before = Usage::now()?.pinned_kib;
    for first in 0..6 {
        for step in [1, 5] {
            let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
            deliver(&mut client, &mut server)?;
            let domain = server.domain().clone();
            let survivor = holding(&domain, b"survivor")?;
            server.post_recv(domain.alloc(100_000)?)?;
            let mut things: [Option<Box<dyn Send>>; 6] = [
                Some(Box::new(domain.region(100, Access::WRITE)?)),
                Some(Box::new(domain.register(vec![1; 100])?)),
                Some(Box::new(domain.alloc(100)?)),
                Some(Box::new(domain)),
                Some(Box::new(server)),
                Some(Box::new(client)),
            ];
            (0..6).for_each(|turn| things[(first + turn * step) % 6] = None);
            assert_eq!(&*survivor, b"survivor");
            drop(survivor);
            assert_eq!(Usage::now()?.pinned_kib, before);
        }
    }
    Ok(())
}
