//! The two ends of each measurement that no example covers. A client prints one figure.

mod instructions;
mod many;
mod one_sided;
mod resources;
mod sends;
#[allow(unsafe_code)]
mod single_step;
mod tcp;

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::Result;
use rdma_cm::{Buffer, Config, Connector, Domain, Endpoint, Listener, Spin};

#[derive(clap::Args)]
pub struct Args {
    job: Job,
    address: SocketAddr,
    size: usize,
    count: usize,
    /// Be the server, which runs until it is killed or the client leaves
    #[arg(long)]
    serve: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Job {
    Posted,
    PostedSleeping,
    Split,
    OutsideLoop,
    Dispatched,
    Crowd,
    CrowdSleeping,
    SendStream,
    ReadLatency,
    ReadStream,
    WriteLatency,
    WriteStream,
    SetUp,
    SetUpInOneDomain,
    Idle,
    Alloc,
    Register,
    RawPostSend,
    RawPostRecv,
    NullSend,
    NullPostSend,
    NullPostRecv,
    ServerIdle,
    ServerDescriptors,
    ServerResident,
    ServerPinned,
    MessagesSleeping,
    TcpRoundTrip,
    TcpStream,
}

pub fn run(args: &Args) -> Result<()> {
    let figure = match args.job {
        Job::Posted => sends::posted(args, Spin::Adaptive),
        Job::PostedSleeping => sends::posted(args, Spin::Never),
        Job::Split => sends::split(args),
        Job::OutsideLoop => sends::outside_loop(args),
        Job::Dispatched => sends::dispatched(args),
        Job::Crowd => sends::crowd(args, Spin::Adaptive),
        Job::CrowdSleeping => sends::crowd(args, Spin::Never),
        Job::SendStream => sends::stream(args),
        Job::ReadLatency => one_sided::read_latency(args),
        Job::ReadStream => one_sided::stream(args, true),
        Job::WriteLatency => one_sided::write_latency(args),
        Job::WriteStream => one_sided::stream(args, false),
        Job::SetUp => resources::set_up(args, false),
        Job::SetUpInOneDomain => resources::set_up(args, true),
        Job::Idle => resources::idle(args),
        Job::Alloc => resources::alloc(args),
        Job::Register => resources::register(args),
        Job::RawPostSend
        | Job::RawPostRecv
        | Job::NullSend
        | Job::NullPostSend
        | Job::NullPostRecv => {
            let [post, completion] = instructions::run(args)?;
            print!("{post} {completion} ");
            Ok(post + completion)
        }
        Job::ServerIdle => many::idle(args),
        Job::ServerDescriptors => many::descriptors(args),
        Job::ServerResident => many::bytes(args, "VmRSS:"),
        Job::ServerPinned => many::bytes(args, "VmPin:"),
        Job::MessagesSleeping => many::messages_sleeping(args),
        Job::TcpRoundTrip => tcp::round_trip(args),
        Job::TcpStream => tcp::stream(args),
    }?;
    println!("{figure}");
    Ok(())
}

/// Makes connections as whichever end this is.
struct Side {
    listener: Option<Listener>,
    address: SocketAddr,
    config: Config,
}

impl Side {
    fn new(args: &Args, config: Config) -> Result<Self> {
        let listener = args
            .serve
            .then(|| Listener::bind(args.address, &config))
            .transpose()?;
        Ok(Self {
            listener,
            address: args.address,
            config,
        })
    }

    fn connect(&self, receives: usize, size: usize) -> Result<Endpoint> {
        if let Some(listener) = &self.listener {
            let mut request = listener.get_request()?;
            request.configure(&self.config)?;
            for _ in 0..receives {
                request.post_recv(request.alloc(size)?)?;
            }
            return Ok(request.accept()?);
        }
        let mut connector = Connector::resolve(self.address, &self.config)?;
        for _ in 0..receives {
            connector.post_recv(connector.alloc(size)?)?;
        }
        Ok(connector.connect()?)
    }
}

fn connect(args: &Args, receives: usize, size: usize) -> Result<Endpoint> {
    Side::new(args, Config::default())?.connect(receives, size)
}

/// A full buffer whose pages have been touched.
fn filled(domain: &Domain, size: usize) -> Result<Buffer> {
    let mut buffer = domain.alloc(size)?;
    buffer.set_len(size)?;
    buffer.fill(1);
    Ok(buffer)
}

/// The mean time of `step` in microseconds, after a tenth as many steps to warm up.
fn mean_micros(count: usize, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..count / 10).try_for_each(|_| step())?;
    let start = Instant::now();
    (0..count).try_for_each(|_| step())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / count as f64)
}

/// The median time of `step` in microseconds.
fn median_micros(count: usize, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut last = Instant::now();
    let mut timed = || {
        step()
            .map(|()| Instant::now())
            .map(|now| now - std::mem::replace(&mut last, now))
    };
    let mut times = (0..count).map(|_| timed()).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[count / 2].as_secs_f64() * 1e6)
}

/// Times ping-pongs between two ends that each have a `state` to `send` and `receive` with.
fn round_trips<S>(
    args: &Args,
    state: &mut S,
    mut send: impl FnMut(&mut S) -> Result<()>,
    mut receive: impl FnMut(&mut S) -> Result<()>,
) -> Result<f64> {
    mean_micros(args.count, || match args.serve {
        true => receive(state).and_then(|()| send(state)),
        false => send(state).and_then(|()| receive(state)),
    })
}
