//! RDMA Reads and Writes.

use std::time::Instant;

use anyhow::{Context, Result};
use rdma_cm::{Access, Buffer, Endpoint, Interest, Region, RemoteSlice};

use super::{Args, connect, filled, median_micros};

/// Each end opens a region, and learns the other's.
fn exchange(args: &Args) -> Result<(Endpoint, Region, RemoteSlice)> {
    let mut endpoint = connect(args, 1, RemoteSlice::ENCODED_LEN)?;
    let mut region = endpoint
        .domain()
        .region(args.size, Access::READ | Access::WRITE)?;
    region.write_at(0, &vec![0; args.size])?;
    if !args.serve {
        endpoint.send(&region.remote().to_bytes())?;
    }
    let remote = RemoteSlice::from_bytes(endpoint.get_recv_completion()?.data())?;
    if args.serve {
        endpoint.send(&region.remote().to_bytes())?;
    }
    Ok((endpoint, region, remote))
}

fn completed(endpoint: &mut Endpoint) -> Result<Buffer> {
    endpoint
        .get_send_completion()?
        .into_buffer()
        .context("a buffer was posted")
}

/// The passive end does nothing until the client leaves.
fn be_passive(mut endpoint: Endpoint) -> Result<f64> {
    Ok(endpoint.wait(Interest::NONE, None).map(|_| 0.0)?)
}

pub fn read_latency(args: &Args) -> Result<f64> {
    let (mut endpoint, _region, remote) = exchange(args)?;
    if args.serve {
        // `ib_read_lat`'s server polls too, which spares siw's thread a sleeping core's wake-up.
        loop {
            endpoint.try_get_recv_completion()?;
        }
    }
    let mut sink = Some(endpoint.alloc(args.size)?);
    median_micros(args.count, || {
        endpoint.post_read(sink.take().context("the last Read returned it")?, remote)?;
        sink = Some(completed(&mut endpoint)?);
        Ok(())
    })
}

/// A ping-pong in which each end watches the last byte of its region, as `ib_write_lat` does.
pub fn write_latency(args: &Args) -> Result<f64> {
    let (mut endpoint, region, remote) = exchange(args)?;
    let last = args.size - 1;
    let (mut sent, mut seen) = (0u8, 0u8);
    let mut spare = Some(filled(endpoint.domain(), args.size)?);
    let mut send = |endpoint: &mut Endpoint| -> Result<()> {
        let mut buffer = spare.take().context("the last Write returned it")?;
        sent = sent.wrapping_add(1);
        buffer[last] = sent;
        endpoint.post_write(buffer, remote)?;
        spare = Some(completed(endpoint)?);
        Ok(())
    };
    let mut receive = |endpoint: &mut Endpoint| -> Result<()> {
        let mut byte = [seen];
        while byte == [seen] {
            // On the soft provider, it is polling that moves the bytes soonest.
            let polled = endpoint.try_get_recv_completion();
            region.read_at(last, &mut byte)?;
            if byte == [seen] {
                polled?;
            }
        }
        seen = byte[0];
        Ok(())
    };
    median_micros(args.count, || match args.serve {
        true => receive(&mut endpoint).and_then(|()| send(&mut endpoint)),
        false => send(&mut endpoint).and_then(|()| receive(&mut endpoint)),
    })
}

/// Reads or Writes a second, with many in flight. A last short Read proves that all have landed.
pub fn stream(args: &Args, read: bool) -> Result<f64> {
    let (mut endpoint, _region, remote) = exchange(args)?;
    if args.serve {
        return be_passive(endpoint);
    }
    let window = ((4 << 20) / args.size).clamp(4, 120).min(args.count);
    let source = filled(endpoint.domain(), args.size)?.freeze();
    let mut sinks = (0..window)
        .map(|_| filled(endpoint.domain(), args.size))
        .collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    for posted in 0..args.count {
        if posted >= window {
            sinks.extend(endpoint.get_send_completion()?.into_buffer());
        }
        match read {
            true => endpoint.post_read(sinks.pop().context("a sink is free")?, remote)?,
            false => endpoint.post_write(source.clone(), remote)?,
        };
    }
    endpoint.get_send_completion()?;
    endpoint.post_read(endpoint.alloc(1)?, remote.slice(..1)?)?;
    (0..window).try_for_each(|_| endpoint.get_send_completion().map(drop))?;
    Ok(args.count as f64 / start.elapsed().as_secs_f64())
}
