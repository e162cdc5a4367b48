//! Set-up, allocation and idleness.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use rdma_cm::{Config, Connector, Error};
use rustix::time::{ClockId, clock_gettime};

use super::{Args, Side, connect, mean_micros, sends};

/// Microseconds for each of many connections in a row, with the queues of `c_setup.c`.
pub fn set_up(args: &Args, shares_domain: bool) -> Result<f64> {
    // The send queue gets two slots more.
    let mut side = Side::new(args, Config::default().send_depth(126).inline_size(64))?;
    let mut endpoints = vec![side.connect(1, args.size)?];
    if shares_domain {
        side.config = side.config.domain(endpoints[0].domain());
    }
    let start = Instant::now();
    for _ in 0..args.count {
        endpoints.push(side.connect(1, args.size)?);
    }
    Ok(start.elapsed().as_secs_f64() * 1e6 / args.count as f64)
}

/// The percentage of a core that the whole process uses in a long wait, right after traffic.
pub fn idle(args: &Args) -> Result<f64> {
    const WAIT: Duration = Duration::from_secs(3);
    let mut endpoint = connect(args, 2, args.size)?;
    sends::plain(args, &mut endpoint)?;
    let before = clock_gettime(ClockId::ProcessCPUTime);
    let outcome =
        endpoint.get_recv_completion_timeout(if args.serve { Duration::MAX } else { WAIT });
    let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime) - before)?;
    ensure!(
        matches!(outcome, Err(Error::TimedOut { .. })),
        "the wait ended with {outcome:?}"
    );
    Ok(100.0 * used.div_duration_f64(WAIT))
}

/// Nanoseconds to take a buffer from a warm pool and give it back.
pub fn alloc(args: &Args) -> Result<f64> {
    let connector = Connector::resolve(args.address, &Config::default())?;
    let domain = connector.domain()?;
    Ok(1e3
        * mean_micros(args.count, || {
            Ok(black_box(domain.alloc(args.size)).map(drop)?)
        })?)
}

/// Nanoseconds to register memory that is already there, and deregister it.
pub fn register(args: &Args) -> Result<f64> {
    let connector = Connector::resolve(args.address, &Config::default())?;
    let (domain, memory) = (connector.domain()?, Bytes::from(vec![1; args.size]));
    Ok(1e3
        * mean_micros(args.count, || {
            Ok(black_box(domain.register(memory.clone())).map(drop)?)
        })?)
}
