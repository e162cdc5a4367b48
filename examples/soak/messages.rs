//! A plan carried out with rdma-msg.

use std::net::SocketAddr;
use std::thread;

use anyhow::Result;
use rdma_msg::{Config, Connection, RecvHalf, SendHalf, Spin};

use crate::script::{Plan, Stream, Style, Talker};
use crate::{clients, endpoints, monitor};

pub fn settings(spin: Spin) -> Config {
    Config::default().transport(|transport| endpoints::settings(transport, spin))
}

pub fn connect(plan: Plan, server: SocketAddr, spin: Spin) -> Result<()> {
    let connecting = clients::connecting();
    let mut connection = rdma_msg::connect_with(server, &settings(spin))?;
    drop(connecting);
    connection.send(plan.to_bytes())?;
    let (mut outgoing, mut incoming) = plan.streams(false);
    let mut connection = talk(plan, connection, &mut outgoing, &mut incoming, false)?;
    if plan.abandoned {
        return Ok(());
    }
    // This tells the server that everything has been checked.
    connection.finish()?;
    conclude(plan, connection)
}

pub fn serve(
    plan: Plan,
    connection: Connection,
    outgoing: &mut Stream,
    incoming: &mut Stream,
) -> Result<()> {
    let connection = talk(plan, connection, outgoing, incoming, plan.in_turn)?;
    conclude(plan, connection)
}

fn conclude(plan: Plan, mut connection: Connection) -> Result<()> {
    if connection.recv()?.is_some() {
        monitor::fail(format!("{plan}: a message came after the last"));
    }
    Ok(connection.close()?)
}

fn talk(
    plan: Plan,
    connection: Connection,
    outgoing: &mut Stream,
    incoming: &mut Stream,
    answers: bool,
) -> Result<Connection> {
    if plan.style != Style::Split {
        let mut end = End(connection, plan.style);
        end.talk(outgoing, incoming, answers)?;
        end.0.flush()?;
        return Ok(end.0);
    }
    // The two directions run freely, so a small backlog makes the sender wait for credits.
    let (mut sender, mut receiver) = connection.split()?;
    receiver.set_receive_backlog(4096);
    thread::scope(|scope| {
        let send = || monitor::watch(plan, || send_all(&mut sender, outgoing));
        let sending = thread::Builder::new().spawn_scoped(scope, send)?;
        check_all(&mut receiver, incoming).and(monitor::join(sending))
    })?;
    Ok(sender.reunite(receiver).expect("they are one connection's"))
}

fn send_all(sender: &mut SendHalf, stream: &mut Stream) -> Result<()> {
    while stream.bursts > 0 {
        for _ in 0..stream.burst() {
            sender.send(stream.message())?;
        }
    }
    Ok(())
}

fn check_all(receiver: &mut RecvHalf, stream: &mut Stream) -> Result<()> {
    let mut buffer = Vec::new();
    while stream.bursts > 0 {
        for _ in 0..stream.burst() {
            let length = receiver.recv_into(&mut buffer)?;
            stream.check(length.map(|_| &buffer[..]));
        }
    }
    Ok(())
}

struct End(Connection, Style);

impl Talker for End {
    fn send_burst(&mut self, stream: &mut Stream) -> Result<()> {
        for _ in 0..stream.burst() {
            match (self.1, stream.whims.u8(..64)) {
                (Style::Fed, 1..) => self.0.feed(stream.message())?,
                (_, 0..32) => self.0.send(stream.message())?,
                _ => self.0.send_slice(stream.message())?,
            }
        }
        Ok(())
    }

    fn check_burst(&mut self, stream: &mut Stream) -> Result<()> {
        for _ in 0..stream.burst() {
            stream.check(self.0.recv()?.as_deref());
        }
        Ok(())
    }
}
