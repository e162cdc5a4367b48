//! What idle clients cost a server, and the blocking baseline for rdma-msg's async form.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rdma_msg::{Config, Connection, Listener, Spin};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::{Args, mean_micros};
use crate::launch::Running;

/// A `kv` server, and clients that have each made one request.
struct Crowd {
    server: Running,
    clients: Vec<Connection>,
}

impl Crowd {
    fn start(args: &Args) -> Result<Self> {
        let mut descriptors = getrlimit(Resource::Nofile);
        descriptors.current = descriptors.maximum;
        setrlimit(Resource::Nofile, descriptors)?;
        let mut command = Command::new("kv");
        command.args(["--listen", &args.address.to_string()]);
        let mut server = Running(command.stderr(Stdio::piped()).spawn()?);
        let mut line = String::new();
        BufReader::new(server.0.stderr.as_mut().context("no pipe")?).read_line(&mut line)?;
        ensure!(line.starts_with("listening"), "{line}");
        let clients = Vec::new();
        Ok(Self { server, clients })
    }

    fn grow(&mut self, args: &Args, count: usize) -> Result<()> {
        for _ in 0..count {
            let mut client = rdma_msg::connect(args.address)?;
            client.send("G\x01k")?;
            client.recv()?;
            self.clients.push(client);
        }
        Ok(())
    }

    fn path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.server.0.id())
    }

    /// Nanoseconds for which its threads have run.
    fn run_time(&self) -> Result<f64> {
        let of_thread = |thread: std::io::Result<fs::DirEntry>| -> Result<f64> {
            let times = fs::read_to_string(thread?.path().join("schedstat"))?;
            Ok(times.split(' ').next().unwrap_or_default().parse()?)
        };
        fs::read_dir(self.path("task"))?.map(of_thread).sum()
    }
}

/// The percentage of a core that the server uses, over two rounds of keepalive.
pub fn idle(args: &Args) -> Result<f64> {
    // A whole number of keepalive periods.
    const WATCH: Duration = Duration::from_secs(15);
    let mut crowd = Crowd::start(args)?;
    crowd.grow(args, args.count)?;
    let before = crowd.run_time()?;
    thread::sleep(WATCH);
    Ok(100.0 * (crowd.run_time()? - before) / WATCH.as_nanos() as f64)
}

/// What each client after the first adds to `figure`.
fn each(args: &Args, figure: impl Fn(&Crowd) -> Result<f64>) -> Result<f64> {
    let mut crowd = Crowd::start(args)?;
    crowd.grow(args, 1)?;
    let before = figure(&crowd)?;
    crowd.grow(args, args.count - 1)?;
    Ok((figure(&crowd)? - before) / (args.count - 1) as f64)
}

pub fn descriptors(args: &Args) -> Result<f64> {
    each(args, |crowd| {
        Ok(fs::read_dir(crowd.path("fd"))?.count() as f64)
    })
}

/// `field` is a line of the server's status in `/proc`.
pub fn bytes(args: &Args, field: &str) -> Result<f64> {
    each(args, |crowd| {
        let status = fs::read_to_string(crowd.path("status"))?;
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        Ok(kib.context("no such field")?.trim().parse::<f64>()? * 1024.0)
    })
}

/// Microseconds for a round trip in which neither side spins.
pub fn messages_sleeping(args: &Args) -> Result<f64> {
    let config = Config::default().spin(Spin::Never);
    if args.serve {
        let mut connection = Listener::bind_with(args.address, &config)?.accept()?;
        while let Some(message) = connection.recv()? {
            connection.send(message)?;
        }
        return Ok(0.0);
    }
    let mut connection = rdma_msg::connect_with(args.address, &config)?;
    let ping = vec![1; args.size];
    mean_micros(args.count, || {
        connection.send_slice(&ping)?;
        ensure!(connection.recv()?.is_some_and(|reply| reply == ping));
        Ok(())
    })
}
