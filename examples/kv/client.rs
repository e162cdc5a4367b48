//! The load generator: one thread polls all clients in turn, each with keys of its own.

use std::hash::{BuildHasher, RandomState};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use rdma_msg::{Connection, Error};

use crate::Args;
use crate::protocol::*;

const KEYS: u64 = 4;
/// A value is this many stamps of 8 bytes.
const STAMPS: usize = 8;
/// What a client does to each of its keys, over and over.
const VERBS: [u8; 7] = [PUT, GET, GET, PUT, GET, DELETE, GET];

struct Client {
    connection: Connection,
    /// Keeps its keys apart from those of other clients and other runs.
    name: u64,
    /// What the server must have for each key: a value is this stamp, over and over.
    stamps: [Option<[u8; 8]>; KEYS as usize],
    answered: u64,
    /// When the request that is outstanding was sent.
    sent_at: Instant,
}

impl Client {
    /// The verb, the key's number and the stamp of the request that is next to be answered.
    fn plan(&self) -> (u8, u64, [u8; 8]) {
        let verb = VERBS[(self.answered / KEYS % VERBS.len() as u64) as usize];
        let stamp = (self.name ^ self.answered).to_be_bytes();
        (verb, self.answered % KEYS, stamp)
    }

    fn send_request(&mut self, scratch: &mut Vec<u8>) -> Result<()> {
        let (verb, index, stamp) = self.plan();
        let (key, value) = ([self.name, index].map(u64::to_be_bytes), [stamp; STAMPS]);
        let value = if verb == PUT {
            value.as_flattened()
        } else {
            &[]
        };
        let key = key.as_flattened();
        Request { verb, key, value }.encode(scratch);
        self.sent_at = Instant::now();
        Ok(self.connection.send_slice(scratch)?)
    }

    /// Checks the reply if it has come, and returns how long that took.
    fn poll_reply(&mut self) -> Result<Option<Duration>> {
        let reply = match self.connection.try_recv() {
            Err(Error::WouldBlock) => return Ok(None),
            reply => reply?.context("the server has shut down")?,
        };
        let (verb, index, stamp) = self.plan();
        self.answered += 1;

        let stored = &mut self.stamps[index as usize];
        let status = if stored.is_some() { FOUND } else { ABSENT };
        let shown = stored.filter(|_| verb == GET).map(|stamp| [stamp; STAMPS]);
        let shown = shown.as_ref().map_or(&[][..], |value| value.as_flattened());
        let is_right = reply.split_first() == Some((&status, shown));
        ensure!(is_right, "the reply to request {} is wrong", self.answered);
        if verb != GET {
            *stored = (verb == PUT).then_some(stamp);
        }
        Ok(Some(self.sent_at.elapsed()))
    }
}

/// Shares `requests` out among the clients, runs them all at once, and returns the latencies.
fn run(clients: &mut [Client], requests: u64) -> Result<Histogram<u64>> {
    let (count, mut nanos, mut scratch) = (clients.len() as u64, Histogram::new(2)?, Vec::new());
    let mut busy = Vec::new();
    for (index, client) in (0..requests).zip(clients) {
        client.send_request(&mut scratch)?;
        let last = client.answered + requests / count + u64::from(index < requests % count);
        busy.push((client, last));
    }
    while !busy.is_empty() {
        let mut replies = 0;
        for (client, last) in &mut busy {
            if let Some(latency) = client.poll_reply()? {
                replies += 1;
                nanos.record(latency.as_nanos() as u64)?;
                if client.answered < *last {
                    client.send_request(&mut scratch)?;
                }
            }
        }
        if replies < busy.len().div_ceil(2) {
            // The server, or a software device, may need this core.
            thread::yield_now();
        }
        busy.retain(|(client, last)| client.answered < *last);
    }
    Ok(nanos)
}

pub fn measure(address: &str, args: &Args) -> Result<()> {
    let connect = |number: u32| {
        rdma_msg::connect(address).with_context(|| format!("connection {}", number + 1))
    };
    let idle = Result::<Vec<_>>::from_iter((0..args.idle).map(connect))?;
    let names = RandomState::new();
    let mut clients = Result::<Vec<_>>::from_iter((0..args.clients).map(|number| {
        Ok(Client {
            connection: connect(args.idle + number)?,
            name: names.hash_one(number),
            stamps: Default::default(),
            answered: 0,
            sent_at: Instant::now(),
        })
    }))?;

    run(&mut clients, (args.requests / 10).max(args.clients.into()))?;
    let start = Instant::now();
    let nanos = run(&mut clients, args.requests)?;
    let rate = args.requests as f64 / start.elapsed().as_secs_f64();

    let device = clients[0].connection.device();
    let mut all = (clients.into_iter().map(|client| client.connection)).chain(idle);
    all.try_for_each(Connection::close)?;
    report(device.name(), rate.round(), &nanos, args);
    Ok(())
}

fn report(device: &str, rate: f64, nanos: &Histogram<u64>, args: &Args) {
    let Args {
        clients,
        idle,
        requests,
        ..
    } = args;
    let latency = crate::common::Latency::of(nanos);
    if args.json {
        let line = serde_json::json!({
            "device": device, "clients": clients, "idle": idle, "requests": requests,
            "requests_per_s": rate,
            "mean_us": latency.mean, "median_us": latency.median, "p99_us": latency.p99,
        });
        return println!("{line}");
    }
    println!("device   {device}, {clients} busy and {idle} idle connections");
    println!("requests {requests} at {rate} a second, every reply checked");
    println!("latency  {latency}");
}
