//! The client processes, from the outside and from the inside.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{RwLock, RwLockReadGuard};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use rdma_cm::{Config, Connector, Provider, Spin, Transport};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, getpid, kill_process, set_parent_process_death_signal,
    waitid,
};

use crate::script::Plan;
use crate::{Args, PROCESSES, Spinning, endpoints, messages, monitor};

const STOP: u8 = b's';
const KILL: u8 = b'k';

/// Held for writing while a client on a kernel iWARP device stops or kills itself. In the middle
/// of a connect that can make siw close the listener, and corrupt the kernel's memory.
static CONNECTS: RwLock<()> = RwLock::new(());

pub fn connecting() -> RwLockReadGuard<'static, ()> {
    CONNECTS.read().expect("a panic ends the process")
}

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

    fn order(&mut self, order: u8) -> Result<()> {
        Ok((self.process.stdin.as_mut().context("no pipe")?).write_all(&[order])?)
    }

    pub fn stop_for(&mut self, pause: Duration) -> Result<()> {
        let pid = Pid::from_child(&self.process);
        self.order(STOP)?;
        let either = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), either))?;
        thread::sleep(pause);
        Ok(kill_process(pid, Signal::CONT)?)
    }

    pub fn kill(&mut self) -> Result<()> {
        self.order(KILL)?;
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
    let device = Connector::resolve(args.server[0], &Config::default())?
        .device()
        .clone();
    let spares_connects =
        (device.provider(), device.transport()) == (Provider::Verbs, Transport::Iwarp);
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
        for order in io::stdin().lock().bytes().map_while(Result::ok) {
            let _none = spares_connects.then(|| CONNECTS.write());
            let signal = if order == KILL {
                Signal::KILL
            } else {
                Signal::STOP
            };
            kill_process(getpid(), signal).expect("a process may signal itself");
        }
        stopping.store(true, Relaxed);
    });
    Ok(())
}

fn connect(args: &Args, plan: Plan, heads: bool) {
    let spin = match (args.spin, heads) {
        (Spinning::Never, _) | (Spinning::Both, true) => Spin::Never,
        _ => Spin::Adaptive,
    };
    let server = args.server[plan.listener(spin)];
    let outcome = monitor::watch(plan, || match plan.style.is_messages() {
        true => messages::connect(plan, server, spin),
        false => endpoints::connect(plan, server, spin),
    });
    if let Err(error) = outcome {
        monitor::fail(format!("{plan}, at the client: {error}"));
    }
}
