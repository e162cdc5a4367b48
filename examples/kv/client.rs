//! The load generator: a task for each client, each with keys of its own.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use rdma_msg::tokio::Connection;
use tokio::task::JoinSet;

use crate::Args;
use crate::protocol::*;

const KEYS: u64 = 4;
const VALUE_SIZE: usize = 64;
/// What a client does to each of its keys, over and over.
const VERBS: [u8; 7] = [PUT, GET, GET, PUT, GET, DELETE, GET];

struct Client {
    connection: Connection,
    /// Keeps its keys apart from those of other clients and other runs.
    name: u64,
    /// What the server must have for each key.
    values: [Option<Vec<u8>>; KEYS as usize],
    requests: u64,
    latencies: Histogram<u64>,
}

impl Client {
    async fn request(&mut self) -> Result<Duration> {
        let (round, index) = (self.requests / KEYS, self.requests % KEYS);
        let verb = VERBS[(round % VERBS.len() as u64) as usize];
        let key = [self.name.to_be_bytes(), index.to_be_bytes()].concat();
        let stamp = (self.name ^ self.requests).to_be_bytes();
        let value = (verb == PUT).then(|| stamp.repeat(VALUE_SIZE / stamp.len()));
        let request = Request {
            verb,
            key: &key,
            value: value.as_deref().unwrap_or_default(),
        };
        self.requests += 1;

        let start = Instant::now();
        self.connection.send_slice(&request.encode()).await?;
        // Once the other clients have had their turn, the reply is often there without a wait.
        tokio::task::yield_now().await;
        let reply = (self.connection.recv().await?).context("the server has shut down")?;
        let latency = start.elapsed();

        let stored = &mut self.values[index as usize];
        let status = if stored.is_some() { FOUND } else { ABSENT };
        let shown = stored.as_deref().filter(|_| verb == GET);
        let is_right = reply.split_first() == Some((&status, shown.unwrap_or_default()));
        ensure!(is_right, "the reply to request {} is wrong", self.requests);
        if verb != GET {
            *stored = value;
        }
        Ok(latency)
    }
}

/// Shares `requests` out among the clients, and runs them all at once.
async fn run(clients: Vec<Client>, requests: u64) -> Result<Vec<Client>> {
    let (count, mut tasks) = (clients.len() as u64, JoinSet::new());
    for (index, mut client) in (0..).zip(clients) {
        tasks.spawn(async move {
            client.latencies.reset();
            for _ in 0..requests / count + u64::from(index < requests % count) {
                let latency = client.request().await?;
                client.latencies.record(latency.as_nanos() as u64)?;
            }
            anyhow::Ok(client)
        });
    }
    let mut clients = Vec::new();
    while let Some(client) = tasks.join_next().await {
        clients.push(client??);
    }
    Ok(clients)
}

pub fn measure(address: &str, args: &Args) -> Result<()> {
    let connect = |number: u32| {
        rdma_msg::connect(address).with_context(|| format!("connection {}", number + 1))
    };
    let idle = Result::<Vec<_>>::from_iter((0..args.idle).map(connect))?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let (_context, names) = (runtime.enter(), RandomState::new());
    let clients = Result::<Vec<_>>::from_iter((0..args.clients).map(|number| {
        Ok(Client {
            connection: Connection::new(connect(args.idle + number)?)?,
            name: names.hash_one(number),
            values: Default::default(),
            requests: 0,
            latencies: Histogram::new(2)?,
        })
    }))?;

    let warm_up = (args.requests / 10).max(args.clients.into());
    let clients = runtime.block_on(run(clients, warm_up))?;
    let start = Instant::now();
    let clients = runtime.block_on(run(clients, args.requests))?;
    let rate = args.requests as f64 / start.elapsed().as_secs_f64();

    let (device, mut nanos) = (clients[0].connection.device(), Histogram::<u64>::new(2)?);
    for client in clients {
        nanos.add(&client.latencies)?;
        runtime.block_on(client.connection.close())?;
    }
    idle.into_iter().try_for_each(rdma_msg::Connection::close)?;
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
    let mean = nanos.mean().round() / 1000.0;
    let [median, p99] = [0.5, 0.99].map(|q| nanos.value_at_quantile(q) as f64 / 1000.0);
    if args.json {
        let line = serde_json::json!({
            "device": device, "clients": clients, "idle": idle, "requests": requests,
            "requests_per_s": rate, "mean_us": mean, "median_us": median, "p99_us": p99,
        });
        return println!("{line}");
    }
    println!("device   {device}, {clients} busy and {idle} idle connections");
    println!("requests {requests} at {rate} a second, every reply checked");
    println!("latency  mean {mean:.1} us, median {median:.1}, p99 {p99:.1}");
}
