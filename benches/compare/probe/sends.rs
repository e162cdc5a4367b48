//! Sends and receives.

use std::thread;
use std::time::Instant;

use anyhow::Result;
use rdma_cm::dispatcher::{Handler, Turn};
use rdma_cm::{Config, Dispatcher, Endpoint, RecvCompletion, Spin};
use rustix::event::{PollFd, PollFlags, poll};

use super::{Args, Side, connect, filled, round_trips};

fn receive(endpoint: &mut Endpoint) -> Result<()> {
    let message = endpoint.get_recv_completion()?;
    endpoint.post_recv(message.into_buffer())?;
    Ok(())
}

pub fn plain(args: &Args, endpoint: &mut Endpoint) -> Result<f64> {
    let message = vec![1; args.size];
    round_trips(
        args,
        endpoint,
        |endpoint| Ok(endpoint.send(&message)?),
        receive,
    )
}

/// What a call-by-call port of a C program does.
pub fn posted(args: &Args, spin: Spin) -> Result<f64> {
    let mut endpoint = Side::new(args, Config::default().spin(spin))?.connect(2, args.size)?;
    let message = filled(endpoint.domain(), args.size)?.freeze();
    let send = |endpoint: &mut Endpoint| {
        endpoint.post_send(message.clone())?;
        endpoint.get_send_completion()?;
        Ok(())
    };
    round_trips(args, &mut endpoint, send, receive)
}

pub fn split(args: &Args) -> Result<f64> {
    let (mut sender, mut receiver) = connect(args, 2, args.size)?.split();
    let message = vec![1; args.size];
    let receive = |(): &mut ()| {
        let message = receiver.get_recv_completion()?;
        receiver.post_recv(message.into_buffer())?;
        Ok(())
    };
    round_trips(args, &mut (), |()| Ok(sender.send(&message)?), receive)
}

pub fn outside_loop(args: &Args) -> Result<f64> {
    let message = vec![1; args.size];
    let sleep_and_receive = |endpoint: &mut Endpoint| loop {
        if endpoint.prepare_to_wait()? {
            poll(&mut [PollFd::new(&endpoint.as_fd()?, PollFlags::IN)], None)?;
        }
        if let Some(message) = endpoint.try_get_recv_completion()? {
            endpoint.post_recv(message.into_buffer())?;
            return Ok(());
        }
    };
    round_trips(
        args,
        &mut connect(args, 2, args.size)?,
        |endpoint| Ok(endpoint.send(&message)?),
        sleep_and_receive,
    )
}

struct Echo;

impl Handler for Echo {
    fn on_recv(
        &mut self,
        to: &mut Endpoint,
        message: RecvCompletion,
        _: &Turn,
    ) -> rdma_cm::Result<()> {
        to.try_send(message.data())?;
        to.post_recv(message.into_buffer())?;
        Ok(())
    }
}

/// A blocking client, and a server on a dispatcher with two threads.
pub fn dispatched(args: &Args) -> Result<f64> {
    let mut endpoint = connect(args, 2, args.size)?;
    if !args.serve {
        return plain(args, &mut endpoint);
    }
    let dispatcher = Dispatcher::new(2)?;
    dispatcher.add(endpoint, Echo)?;
    loop {
        thread::park();
    }
}

/// More threads than cores: the time for every one of 8 connections to make a round trip.
pub fn crowd(args: &Args, spin: Spin) -> Result<f64> {
    let side = Side::new(args, Config::default().spin(spin))?;
    let endpoints = (0..8)
        .map(|_| side.connect(2, args.size))
        .collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    thread::scope(|scope| {
        let threads: Vec<_> = endpoints
            .into_iter()
            .map(|mut endpoint| scope.spawn(move || plain(args, &mut endpoint)))
            .collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().expect("a thread panicked").map(drop))
    })?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / (args.count + args.count / 10) as f64)
}

/// Messages a second, until the receiver has the last. It confirms each quarter of a window, so
/// that no message finds the queue empty.
pub fn stream(args: &Args) -> Result<f64> {
    let quarter = ((1 << 20) / args.size.max(1)).clamp(1, 128);
    let side = Side::new(args, Config::default().recv_depth(512))?;
    if args.serve {
        let mut endpoint = side.connect(4 * quarter, args.size)?;
        for received in 1..=args.count {
            receive(&mut endpoint)?;
            if received % quarter == 0 || received == args.count {
                endpoint.send(&[])?;
            }
        }
        return Ok(0.0);
    }
    let mut endpoint = side.connect(5, 0)?;
    let message = filled(endpoint.domain(), args.size)?.freeze();
    let (start, mut confirmed) = (Instant::now(), 0);
    for sent in 0..args.count {
        if sent == confirmed + 4 * quarter {
            receive(&mut endpoint)?;
            confirmed += quarter;
        }
        if args.size <= 64 {
            endpoint.send(&message)?;
        } else {
            if sent >= 64 {
                endpoint.get_send_completion()?;
            }
            endpoint.post_send(message.clone())?;
        }
    }
    (confirmed..args.count)
        .step_by(quarter)
        .try_for_each(|_| receive(&mut endpoint))?;
    Ok(args.count as f64 / start.elapsed().as_secs_f64())
}
