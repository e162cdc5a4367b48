//! The listeners, a thread for each connection, and the count of what has been checked.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{fmt, thread};

use anyhow::Result;
use rdma_cm::Spin;

use crate::script::{Plan, Stream, Style};
use crate::{endpoints, messages, monitor};

#[derive(Default)]
pub struct Tally {
    /// By style.
    messages: [AtomicU64; Style::ALL.len()],
    connections: AtomicU64,
    killed: Mutex<BTreeSet<u32>>,
}

impl Tally {
    pub fn messages(&self) -> u64 {
        self.messages.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// Expects the connections of this process to fail from now on.
    pub fn excuse(&self, process: u32) {
        self.killed.lock().unwrap().insert(process);
    }

    fn run(&self, plan: Plan, serve: impl FnOnce(&mut Stream, &mut Stream) -> Result<()>) {
        monitor::watch(plan, || {
            let (mut outgoing, mut incoming) = plan.streams(true);
            let checked = match serve(&mut outgoing, &mut incoming) {
                Ok(()) => incoming.count + outgoing.count,
                // If it was too early for that, the client says so.
                Err(_) if plan.abandoned => incoming.count,
                Err(_) if self.killed.lock().unwrap().contains(&plan.process) => incoming.count,
                Err(error) => monitor::fail(format!("{plan}, at the server: {error}")),
            };
            self.messages[plan.style as usize].fetch_add(checked, Relaxed);
            self.connections.fetch_add(1, Relaxed);
        });
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let styles = Style::ALL
            .map(|style| format!("{style:?} {}", self.messages[style as usize].load(Relaxed)));
        write!(
            f,
            "{} messages checked ({}) over {} connections, with {} kills",
            self.messages(),
            styles.join(", "),
            self.connections.load(Relaxed),
            self.killed.lock().unwrap().len()
        )
    }
}

/// Returns the addresses in the order of [`Plan::listener`].
pub fn start(ip: IpAddr, tally: &Arc<Tally>) -> Result<Vec<SocketAddr>> {
    const SPINS: [Spin; 2] = [Spin::Adaptive, Spin::Never];
    let mut addresses = Vec::new();
    for spin in SPINS {
        let config = endpoints::settings(rdma_cm::Config::default(), spin);
        let listener = rdma_cm::Listener::bind((ip, 0), &config)?;
        addresses.push(listener.local_addr());
        let accept = move || Ok(listener.get_request()?);
        serve_each(tally.clone(), accept, |request, tally| {
            let plan = Plan::from_bytes(request.private_data())?;
            tally.run(plan, |out, due| endpoints::serve(plan, request, out, due));
            Ok(())
        })?;
    }
    for spin in SPINS {
        let listener = rdma_msg::Listener::bind_with((ip, 0), &messages::settings(spin))?;
        addresses.push(listener.local_addr());
        let accept = move || Ok(listener.accept()?);
        serve_each(tally.clone(), accept, |mut connection, tally| {
            // Unless it was killed, the client reports a failure here.
            let unknown = Plan::new(0, 0);
            if let Ok(Some(first)) = monitor::watch(unknown, || connection.recv()) {
                let plan = Plan::from_bytes(&first)?;
                tally.run(plan, |out, due| messages::serve(plan, connection, out, due));
            }
            Ok(())
        })?;
    }
    Ok(addresses)
}

fn serve_each<T: Send + 'static>(
    tally: Arc<Tally>,
    accept: impl Fn() -> Result<T> + Send + 'static,
    serve: fn(T, &Tally) -> Result<()>,
) -> Result<()> {
    spawn(move || {
        loop {
            let (client, tally) = (accept()?, tally.clone());
            spawn(move || serve(client, &tally))?;
        }
    })
}

fn spawn(job: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    thread::Builder::new().spawn(|| job().unwrap_or_else(|error| monitor::fail(error)))?;
    Ok(())
}
