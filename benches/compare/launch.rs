//! Runs a server and its client as two processes, and reads the client's figure.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use rdma_cm::{Device, Provider};

const PATIENCE: Duration = Duration::from_secs(60);

type Parser = Box<dyn Fn(&str) -> Option<f64>>;

/// Two command lines, split at spaces, in which `{ip}`, `{port}` and `{addr}` are filled in.
pub struct Run {
    /// Empty if the client needs none.
    server: String,
    client: String,
    parse: Parser,
}

impl Run {
    pub fn new(
        server: impl Into<String>,
        client: impl Into<String>,
        parse: impl Fn(&str) -> Option<f64> + 'static,
    ) -> Self {
        Self {
            server: server.into(),
            client: client.into(),
            parse: Box::new(parse),
        }
    }

    /// Converts the figure to the case's unit.
    pub fn map(self, convert: impl Fn(f64) -> f64 + 'static) -> Self {
        Self::new(self.server, self.client, move |output| {
            (self.parse)(output).map(&convert)
        })
    }
}

pub struct Sample {
    pub value: f64,
    pub seconds: f64,
    pub cpu_seconds: f64,
}

pub struct Bench {
    pub ip: IpAddr,
    pub device: Device,
    /// Where the examples, this program and the C peers are, ahead of `PATH`.
    search_path: std::ffi::OsString,
    next_port: Cell<u16>,
}

impl Bench {
    pub fn new(ip: IpAddr, device: Device) -> Result<Self> {
        let here: PathBuf = env::current_exe()?.parent().context("no folder")?.into();
        let inherited = env::var_os("PATH").unwrap_or_default();
        let search_path = env::join_paths([here].into_iter().chain(env::split_paths(&inherited)))?;
        // Below the ephemeral range, and apart from an earlier run's lingering ports.
        let next_port = Cell::new(10_000 + (std::process::id() % 20) as u16 * 1000);
        Ok(Self {
            ip,
            device,
            search_path,
            next_port,
        })
    }

    pub fn is_soft(&self) -> bool {
        self.device.provider() == Provider::Soft
    }

    /// How many operations of `size` bytes take roughly half a second.
    pub fn count(&self, size: usize) -> usize {
        let (operations, bytes) = if self.is_soft() {
            (50_000, 1 << 30)
        } else {
            (4000, 48 << 20)
        };
        operations.min(bytes / size.max(1)).max(5)
    }

    pub fn sample(&self, run: &Run) -> Result<Sample> {
        let port = self.next_port.replace(self.next_port.get() + 1);
        let (start, cpu_before) = (Instant::now(), children_cpu_seconds()?);
        let mut server = None;
        if !run.server.is_empty() {
            let started = server.insert(Running(self.spawn(&run.server, port, Stdio::null)?));
            while !self.is_listening(port)? {
                ensure!(
                    started.0.try_wait()?.is_none() && start.elapsed() < PATIENCE,
                    "the server did not listen"
                );
                thread::sleep(Duration::from_millis(10));
            }
        }
        let client = self.spawn(
            &format!("timeout {} {}", PATIENCE.as_secs(), run.client),
            port,
            Stdio::piped,
        )?;
        let output = client.wait_with_output()?;
        drop(server);
        let Some(value) = (run.parse)(&String::from_utf8_lossy(&output.stdout)) else {
            let complaint = String::from_utf8_lossy(&output.stderr);
            bail!(
                "{}, {}",
                output.status,
                complaint.lines().next().unwrap_or("no figure")
            );
        };
        Ok(Sample {
            value,
            seconds: start.elapsed().as_secs_f64(),
            cpu_seconds: children_cpu_seconds()? - cpu_before,
        })
    }

    fn spawn(&self, line: &str, port: u16, output: fn() -> Stdio) -> Result<Child> {
        let line = line
            .replace("{addr}", &SocketAddr::new(self.ip, port).to_string())
            .replace("{ip}", &self.ip.to_string())
            .replace("{port}", &port.to_string());
        let mut words = line.split_whitespace();
        let program = words.next().context("no command")?;
        let mut command = Command::new(program);
        command
            .args(words)
            .env("PATH", &self.search_path)
            .stdout(output())
            .stderr(output());
        command.env("RDMA_CM_PROVIDER", self.device.provider().to_string());
        command
            .spawn()
            .with_context(|| format!("cannot run {program}"))
    }

    fn is_listening(&self, port: u16) -> Result<bool> {
        let (table, local, state) = if self.is_soft() {
            (
                fs::read_to_string("/proc/net/tcp")?,
                format!(":{port:04X} "),
                " 0A ",
            )
        } else {
            let ids = Command::new("rdma")
                .args(["resource", "show", "cm_id"])
                .output()
                .context("cannot run rdma")?;
            (
                String::from_utf8(ids.stdout)?,
                format!(":{port} "),
                "LISTEN",
            )
        };
        Ok(table
            .lines()
            .any(|line| line.contains(&local) && line.contains(state)))
    }
}

pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The user and system time of the children that have been waited for. It leaves out kernel
/// threads, in which rxe does much of its work.
fn children_cpu_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace();
    let ticks = fields
        .skip(13)
        .take(2)
        .map(str::parse::<f64>)
        .sum::<Result<f64, _>>()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}
