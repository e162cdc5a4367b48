//! Connecting and dropping, over and over, leaves nothing behind.
//!
//! `RDMA_TEST_CYCLES` sets how often. The bounds on memory do not grow with it.

use std::{env, thread};

use anyhow::ensure;
use harness::{Result, Usage, assert_error, eventually};
use rdma_cm::{Access, Config, Connector, Error, Provider};

use crate::watchdog::Watchdog;

// The watchdog gives each cycle its deadline.
harness::tests![
    connections_leave_nothing_behind: 86_400,
    message_connections_leave_nothing_behind: 86_400,
];

/// Enough for every path to have run.
const WARM_UP: usize = 12;
/// glibc counts a thread's cache of freed blocks as in use, and that can hold 230 KiB. Over
/// 10,000 cycles this still shows a leak of one smallest block in each.
const HEAP_SLACK: usize = 256 << 10;
const RESIDENT_SLACK_KIB: usize = 2048;

fn connections_leave_nothing_behind() -> Result<()> {
    let config = Config::default();
    repeat(|cycle| {
        let listener = harness::bind(&config)?;
        if cycle % 4 == 0 {
            let connector = Connector::resolve(listener.local_addr(), &config)?;
            let client = thread::spawn(move || connector.connect());
            drop(listener.get_request()?);
            assert_error!(client.join().unwrap(), Error::Rejected { .. });
        }
        let (mut client, mut server) = harness::pair_through(&listener, &config, 4, 4096)?;
        let _region = server.domain().region(4096, Access::WRITE)?;
        client.as_fd()?;
        client.send(&[1; 4096])?;
        assert_eq!(server.get_recv_completion()?.data(), [1; 4096]);
        match cycle % 3 {
            0 => drop((client, server)),
            1 => drop((server.split(), client)),
            _ => client.abort(),
        }
        Ok(())
    })
}

fn message_connections_leave_nothing_behind() -> Result<()> {
    let long = vec![1; 40_000];
    repeat(|cycle| {
        let listener = rdma_msg::Listener::bind(harness::address())?;
        let (address, message) = (listener.local_addr(), long.clone());
        let client = thread::spawn(move || {
            let mut client = rdma_msg::connect(address)?;
            client.send(message).map(|()| client)
        });
        let mut server = listener.accept()?;
        assert_eq!(server.recv()?.unwrap(), long);
        let client = client.join().unwrap()?;
        match cycle % 3 {
            0 => client.close()?,
            1 => drop((server.split()?, client)),
            _ => server.abort(),
        }
        Ok(())
    })
}

fn repeat(cycle: impl Fn(usize) -> Result<()>) -> Result<()> {
    let count = env::var("RDMA_TEST_CYCLES").map_or(Ok(24), |count| count.parse())?;
    let watchdog = Watchdog::start();
    // Devices are opened once, and stay open. The soft provider keeps nothing.
    if Provider::detect()? != Provider::Soft {
        cycle(0)?;
    }
    let idle = Usage::now()?;
    let run = |count| {
        for index in 0..count {
            watchdog.begin(format!("cycle {index}"));
            cycle(index)?;
        }
        watchdog.begin(format!("waiting for {idle:?}"));
        eventually(|| Ok(Usage::now()?.is_within(idle)))?;
        Result::<_>::Ok((heap_in_use(), Usage::status("VmRSS")?))
    };
    let (heap_before, resident_before) = run(WARM_UP)?;
    let (heap, resident) = run(count)?;
    println!(
        "{count} cycles: heap {heap_before} to {heap} bytes, resident {resident_before} to {resident} KiB"
    );
    ensure!(heap <= heap_before + HEAP_SLACK, "the heap grew");
    ensure!(
        resident <= resident_before + RESIDENT_SLACK_KIB,
        "resident memory grew"
    );
    Ok(())
}

/// This counts rdma-core's allocations as well as Rust's.
#[allow(unsafe_code)]
fn heap_in_use() -> usize {
    // SAFETY: the call has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}
