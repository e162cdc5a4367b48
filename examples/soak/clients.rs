//! The client processes, from the outside and from the inside.

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use rdma_cm::{Error, Provider, Spin};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use crate::script::Plan;
use crate::{Args, PROCESSES, Spinning, endpoints, messages, monitor};

/// A process that connects over and over until its input is closed. It prints only a failure.
pub struct Client {
    pub number: u32,
    process: Child,
}

impl Client {
    pub fn start(number: u32, servers: &[SocketAddr]) -> Result<Self> {
        let mut process = Command::new(env::current_exe()?)
            .args(env::args_os().skip(1))
            .args(["--client", &number.to_string(), "--server"])
            .args(servers.iter().map(SocketAddr::to_string))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start a client")?;
        let output = BufReader::new(process.stdout.take().context("no pipe")?);
        thread::Builder::new().spawn(|| {
            if let Some(Ok(problem)) = output.lines().next() {
                monitor::fail(problem);
            }
        })?;
        Ok(Self { number, process })
    }

    pub fn check(&mut self) -> Result<()> {
        match self.process.try_wait()? {
            Some(status) => bail!("a client ended by itself: {status}"),
            None => Ok(()),
        }
    }

    pub fn stop_for(&self, pause: Duration) -> Result<()> {
        let pid = Pid::from_child(&self.process);
        kill_process(pid, Signal::STOP)?;
        thread::sleep(pause);
        Ok(kill_process(pid, Signal::CONT)?)
    }

    pub fn kill(&mut self) -> Result<()> {
        self.process.kill()?;
        self.process.wait()?;
        Ok(())
    }

    /// Lets it end the connections that it has open.
    pub fn finish(mut self) -> Result<()> {
        let status = self.process.wait()?;
        ensure!(status.success(), "a client failed: {status}");
        Ok(())
    }
}

pub fn run(args: &Args, number: u32) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let stopping = &AtomicBool::new(false);
    let mut seeds = Rng::with_seed(Rng::with_seed(args.seed).u64(..) ^ u64::from(number));
    thread::scope(|scope| {
        for _ in 0..args.connections / PROCESSES as u64 {
            let mut dice = seeds.fork();
            scope.spawn(move || {
                while !stopping.load(Relaxed) {
                    connect(args, Plan::new(dice.u64(..), number), dice.bool());
                }
            });
        }
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        stopping.store(true, Relaxed);
    });
    Ok(())
}

/// A client that is stopped or killed in its connect can make siw close a listener for a moment.
fn is_listener_away(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(rdma_msg::Error::Transport(cause)) => Some(cause),
        _ => error.downcast_ref(),
    };
    match cause {
        Some(Error::Refused { provider, .. }) => *provider == Provider::Verbs,
        Some(Error::Rejected { provider, data, .. }) => {
            *provider == Provider::Verbs && data.is_empty()
        }
        _ => false,
    }
}

fn connect(args: &Args, plan: Plan, heads: bool) {
    let spin = match (args.spin, heads) {
        (Spinning::Never, _) | (Spinning::Both, true) => Spin::Never,
        _ => Spin::Adaptive,
    };
    let server = args.server[plan.listener(spin)];
    let attempt = || match plan.style.is_messages() {
        true => messages::connect(plan, server, spin),
        false => endpoints::connect(plan, server, spin),
    };
    let outcome = monitor::watch(plan, || {
        loop {
            match attempt() {
                // The monitor says if it does not come back.
                Err(error) if is_listener_away(&error) => thread::sleep(Duration::from_millis(10)),
                outcome => return outcome,
            }
        }
    });
    if let Err(error) = outcome {
        monitor::fail(format!("{plan}, at the client: {error}"));
    }
}
