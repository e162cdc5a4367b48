//! A session joined to its socket.
//!
//! Everything here runs under the connection's one lock, on whichever thread came by, and every
//! entry point finishes with [`Connection::settle`], which tells sleepers and the service thread
//! what has changed.

mod attendance;
mod burst;
mod closing;
mod deadlines;
mod liveness;
mod setup;
mod sleepers;
mod traffic;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use rustix::event::PollFlags;
use socket2::Socket;

use super::protocol::Session;
use super::protocol::handshake::{FrameReader, Wishes};
use super::service::Enrolment;
use super::wire::mpa::Frame;
use crate::os::lock;
use crate::provider::{Event, Queue};
use attendance::Attendance;
use burst::Burst;
use closing::Departure;
use deadlines::Deadlines;
use liveness::Liveness;
pub(super) use sleepers::Signals;
use sleepers::Sleepers;

/// A connection, as its link and the service thread share it.
pub(super) struct Shared {
    connection: Mutex<Connection>,
    contenders: AtomicU32,
}

impl Shared {
    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, Connection> {
        self.connection.try_lock().unwrap_or_else(|_| {
            self.contenders.fetch_add(1, Relaxed);
            let guard = lock(&self.connection);
            self.contenders.fetch_sub(1, Relaxed);
            guard
        })
    }

    /// For a caller that may be spinning, and so would win the lock back every time.
    #[inline]
    pub(super) fn lock_after_others(&self) -> MutexGuard<'_, Connection> {
        const PATIENCE: usize = 64;
        for _ in 0..PATIENCE {
            if self.contenders.load(Relaxed) == 0 {
                break;
            }
            thread::yield_now();
        }
        self.lock()
    }
}

enum Phase {
    /// An initiator that has not begun.
    Resolved,
    /// An initiator that is waiting for the reply.
    Connecting(Wishes, FrameReader),
    /// A responder that has not answered this request.
    Requested(Frame),
    Open,
    /// Over for the user. Our last bytes may be unwritten, and the peer has not closed its side.
    Closing,
    Closed,
}

/// On whose behalf the connection is being worked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Actor {
    Poller(Queue),
    Caller,
    Service,
}

pub(super) struct Connection {
    socket: Arc<Socket>,
    peer: SocketAddr,
    phase: Phase,
    session: Session,
    events: VecDeque<Event>,
    sleepers: Sleepers,
    /// From the making of the queues until the socket needs no more care.
    enrolment: Option<Enrolment>,
    attendance: Attendance,
    deadlines: Deadlines,
    burst: Burst,
    liveness: Option<Liveness>,
    departure: Departure,
    /// There are bytes to write as soon as the socket has room.
    congested: bool,
    /// Polls have moved bytes, and completed nothing since.
    pub(super) progress: bool,
    /// How long a responder waits for the initiator to speak first.
    hold: Duration,
    /// How long a close waits for the peer's.
    linger: Duration,
}

impl Connection {
    fn share(socket: Arc<Socket>, peer: SocketAddr, phase: Phase) -> Arc<Shared> {
        let connection = Self {
            socket,
            peer,
            phase,
            session: Session::default(),
            events: VecDeque::new(),
            sleepers: Sleepers::default(),
            enrolment: None,
            attendance: Attendance::default(),
            deadlines: Deadlines::default(),
            burst: Burst::default(),
            liveness: None,
            departure: Departure::default(),
            congested: false,
            progress: false,
            hold: Duration::ZERO,
            linger: Duration::ZERO,
        };
        Arc::new(Shared {
            connection: Mutex::new(connection),
            contenders: AtomicU32::new(0),
        })
    }

    #[inline]
    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Closing | Phase::Closed)
    }

    /// What on the socket would let this connection make progress.
    #[inline]
    fn interest(&self) -> PollFlags {
        let input = match self.phase {
            Phase::Resolved | Phase::Requested(_) | Phase::Closed => return PollFlags::empty(),
            // Unread bytes would keep a stalled socket readable, and a hang-up lasts too.
            Phase::Open if self.session.is_stalled() && self.departure.is_known() => {
                PollFlags::empty()
            }
            Phase::Open if self.session.is_stalled() => PollFlags::RDHUP,
            Phase::Connecting(..) | Phase::Open | Phase::Closing => {
                PollFlags::IN | PollFlags::RDHUP
            }
        };
        match self.congested {
            true => input | PollFlags::OUT,
            false => input,
        }
    }

    #[inline]
    fn settle(&mut self, actor: Actor) {
        let raised = self.tell_sleepers(actor);
        if let Err(error) = self.tell_service(actor, raised) {
            self.abort(crate::Error::os("watch the socket", error));
            self.tell_sleepers(actor);
        }
    }

    /// The service thread saw the socket ready.
    pub(super) fn serve(&mut self) {
        self.advance(Actor::Service);
        self.settle(Actor::Service);
    }
}
