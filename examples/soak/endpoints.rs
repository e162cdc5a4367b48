//! A plan carried out with rdma-cm: Sends, with a Write and a Read now and then.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use rdma_cm::{Access, Config, ConnectRequest, Connector, Endpoint, RecvCompletion};
use rdma_cm::{Interest, RemoteSlice, Spin};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::script::{ENDPOINT_BURST, NOISE, Plan, RECEIVE_SIZE, Stream, Style, Talker};
use crate::{clients, monitor};

/// The peer is at most one round ahead.
const RECEIVES: usize = 2 * ENDPOINT_BURST;
const REGION_SIZE: usize = 16 << 10;

/// No timer may rescue a wait: it is for the monitor to say that one is too long.
pub fn settings(config: Config, spin: Spin) -> Config {
    let never = Duration::MAX;
    (config.spin(spin).keepalive(None).connect_timeout(never)).linger(never)
}

pub fn connect(plan: Plan, server: SocketAddr, spin: Spin) -> Result<()> {
    let mut connector = Connector::resolve(server, &settings(Config::default(), spin))?;
    for _ in 0..RECEIVES {
        connector.post_recv(connector.alloc(RECEIVE_SIZE)?)?;
    }
    let connecting = clients::connecting();
    let mut endpoint = connector.connect_with(&plan.to_bytes())?;
    drop(connecting);
    let region = (endpoint.domain()).region(REGION_SIZE, Access::READ | Access::WRITE)?;
    endpoint.send(&region.remote().to_bytes())?;
    let mut end = End::new(plan, endpoint)?;
    let (mut outgoing, mut incoming) = plan.streams(false);
    end.talk(&mut outgoing, &mut incoming, false)?;
    if !plan.abandoned {
        // This tells the server that everything has been checked.
        end.endpoint.send(&[])?;
        end.endpoint.disconnect()?;
    }
    Ok(())
}

pub fn serve(
    plan: Plan,
    mut request: ConnectRequest,
    outgoing: &mut Stream,
    incoming: &mut Stream,
) -> Result<()> {
    for _ in 0..RECEIVES {
        request.post_recv(request.alloc(RECEIVE_SIZE)?)?;
    }
    let mut end = End::new(plan, request.accept()?)?;
    let region = (end.endpoint.domain()).region(REGION_SIZE, Access::READ | Access::WRITE)?;
    end.endpoint.send(&region.remote().to_bytes())?;
    end.talk(outgoing, incoming, plan.in_turn)?;
    if !end.receive()?.data().is_empty() || end.receive().is_ok() {
        monitor::fail(format!("{plan}: a message came after the last"));
    }
    Ok(end.endpoint.disconnect()?)
}

struct End {
    plan: Plan,
    endpoint: Endpoint,
    theirs: RemoteSlice,
}

impl End {
    fn new(plan: Plan, mut endpoint: Endpoint) -> Result<Self> {
        let first = endpoint.get_recv_completion()?;
        let theirs = RemoteSlice::from_bytes(first.data())?;
        endpoint.post_recv(first.into_buffer())?;
        Ok(Self {
            plan,
            endpoint,
            theirs,
        })
    }

    fn receive(&mut self) -> Result<RecvCompletion> {
        if self.plan.style != Style::EventLoop {
            return Ok(self.endpoint.get_recv_completion()?);
        }
        loop {
            if let Some(message) = self.endpoint.try_get_recv_completion()? {
                return Ok(message);
            }
            if self.endpoint.prepare_to_wait_for(Interest::RECV)? {
                let watch = PollFd::from_borrowed_fd(self.endpoint.as_fd()?, PollFlags::IN);
                match poll(&mut [watch], None) {
                    Ok(_) | Err(Errno::INTR) => {}
                    Err(errno) => return Err(errno.into()),
                }
            }
        }
    }

    fn write_and_read_back(&mut self, dice: &mut fastrand::Rng) -> Result<()> {
        let start = dice.usize(..REGION_SIZE);
        let end = dice.usize(start + 1..=REGION_SIZE);
        let bytes = &NOISE[dice.usize(..REGION_SIZE)..][start..end];
        let place = self.theirs.slice(start as u64..end as u64)?;
        let endpoint = &mut self.endpoint;
        let mut buffer = endpoint.alloc(bytes.len())?;
        buffer.extend_from_slice(bytes)?;
        endpoint.post_write(buffer, place)?;
        endpoint.post_read(endpoint.alloc(bytes.len())?, place)?;
        let _written = endpoint.get_send_completion()?;
        if endpoint.get_send_completion()?.data() != bytes {
            monitor::fail(format!("{}: a Read differs from the Write", self.plan));
        }
        Ok(())
    }
}

impl Talker for End {
    fn send_burst(&mut self, stream: &mut Stream) -> Result<()> {
        if stream.whims.u8(..32) == 0 {
            self.write_and_read_back(&mut stream.whims)?;
        }
        let mut posted = Vec::new();
        for _ in 0..stream.burst() {
            let message = stream.message();
            if self.plan.style == Style::Posted {
                let mut buffer = self.endpoint.alloc(message.len())?;
                buffer.extend_from_slice(message)?;
                posted.push(self.endpoint.post_send(buffer)?);
            } else {
                self.endpoint.send(message)?;
            }
        }
        for id in posted {
            if self.endpoint.get_send_completion()?.id() != id {
                monitor::fail(format!("{}: sends completed out of order", self.plan));
            }
        }
        Ok(())
    }

    fn check_burst(&mut self, stream: &mut Stream) -> Result<()> {
        for _ in 0..stream.burst() {
            let message = self.receive()?;
            stream.check(Some(message.data()));
            self.endpoint.post_recv(message.into_buffer())?;
        }
        Ok(())
    }
}
