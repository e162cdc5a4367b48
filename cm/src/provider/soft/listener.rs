//! Accepting TCP connections, and reading the MPA request on each.

use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use socket2::Socket;

use super::connection::Connection;
use super::link::Link;
use super::protocol::handshake::{FrameReader, MAX_PRIVATE_DATA, NoFrame};
use super::socket::{self, Stream};
use super::sys;
use super::timer::{self, Alarm};
use super::wire::mpa::{Frame, Kind};
use crate::error::{During, Error, Result};
use crate::os::{Signal, lock};
use crate::provider::{self, Options};

// Keys in the epoll set. Those of handshakes count up from `FIRST_HANDSHAKE`.
const LISTENING: u64 = 0;
const ALARM: u64 = 1;
const FIRST_HANDSHAKE: u64 = 2;

/// How long to leave clients in the kernel's queue when there is no descriptor for them.
const PAUSE: Duration = Duration::from_millis(50);

/// The most steps in one call, so that a flood of bad clients cannot keep it from returning.
const STEPS: usize = 256;

type Request = (Box<dyn provider::Link>, Bytes);

/// A client whose request has not all come.
struct Handshake {
    socket: Socket,
    peer: SocketAddr,
    reader: FrameReader,
    deadline: Instant,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    handshakes: BTreeMap<u64, Handshake>,
    handshakes_begun: u64,
    paused_until: Option<Instant>,
    /// The last accept failed for want of resources, and that has been logged.
    starved: bool,
    /// A descriptor to give up then, for long enough to tell a client why it cannot come in.
    spare: Option<Signal>,
    alarm_at: Option<Instant>,
}

pub(super) struct Listener {
    socket: Socket,
    address: SocketAddr,
    /// Holds the socket, the alarm and the handshakes.
    set: OwnedFd,
    alarm: Alarm,
    backlog: usize,
    timeout: Duration,
    state: Mutex<State>,
}

impl Listener {
    pub(super) fn bind(address: SocketAddr, options: &Options) -> Result<Self> {
        let socket = socket::open(address, options.tos)?;
        socket.set_reuse_address(true).during("set SO_REUSEADDR")?;
        sys::defer_accept(socket.as_fd()).during("set TCP_DEFER_ACCEPT")?;
        socket::bind(&socket, address)?;
        // The kernel's own limit: a short queue is one that stalled clients could fill.
        socket.listen(i32::MAX).during("listen")?;
        let bound = socket.local_addr().during("read the bound address")?;
        let listener = Self {
            socket,
            address: bound.as_socket().unwrap_or(address),
            set: epoll::create(epoll::CreateFlags::CLOEXEC).during("create an epoll set")?,
            alarm: Alarm::new().during("create a timer")?,
            backlog: options.backlog.max(1) as usize,
            timeout: options.timeout,
            state: Mutex::new(State {
                spare: Some(Signal::new()?),
                ..State::default()
            }),
        };
        (listener.watch(&listener.socket, LISTENING)).during("watch the listening socket")?;
        (listener.watch(&listener.alarm, ALARM)).during("watch a timer")?;
        Ok(listener)
    }

    fn watch(&self, fd: impl AsFd, key: u64) -> rustix::io::Result<()> {
        epoll::add(&self.set, fd, EventData::new_u64(key), EventFlags::IN)
    }

    /// The key of one ready descriptor. epoll takes them in turn.
    fn next_ready(&self) -> Result<Option<u64>> {
        let mut event = [MaybeUninit::uninit()];
        let (events, _) = epoll::wait(&self.set, &mut event, Some(&Timespec::default()))
            .during("poll the listener")?;
        Ok(events.first().map(|event| { event.data }.u64()))
    }

    fn next_client(&self) -> io::Result<Handshake> {
        let flags = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        let (socket, peer) = self.socket.accept4(flags)?;
        Ok(Handshake {
            socket,
            peer: socket::plain_address(&peer).unwrap_or(self.address),
            reader: FrameReader::default(),
            deadline: timer::after(self.timeout),
        })
    }

    fn accept(&self, state: &mut State) -> Result<Option<Request>> {
        if state.spare.is_none() {
            state.spare = Signal::new().ok();
        }
        let mut handshake = match self.next_client() {
            Ok(handshake) => handshake,
            Err(error) => return self.survive(state, error).map(|()| None),
        };
        state.starved = false;
        // A good client's request is nearly always here, whole, so it never counts as waiting.
        if let Some(outcome) = handshake.read() {
            return Ok(handshake.finish(outcome));
        }
        if state.handshakes.len() >= self.backlog {
            self.drop_oldest(state, "too many other handshakes are under way");
        }
        let key = FIRST_HANDSHAKE + state.handshakes_begun;
        state.handshakes_begun += 1;
        match self.watch(&handshake.socket, key) {
            Ok(()) => drop(state.handshakes.insert(key, handshake)),
            Err(error) => handshake.give_up(error),
        }
        Ok(None)
    }

    /// Deals with a failed accept, unless the listener is broken.
    fn survive(&self, state: &mut State, error: io::Error) -> Result<()> {
        match error.raw_os_error().unwrap_or(0) {
            libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM => {
                let error = Error::os("accept a connection", error);
                if !std::mem::replace(&mut state.starved, true) {
                    log::warn!("{}: {error}", self.address);
                }
                if !self.drop_oldest(state, "its descriptor is needed")
                    && !self.turn_away(state, &error)
                    && state.paused_until.replace(timer::after(PAUSE)).is_none()
                {
                    epoll::delete(&self.set, &self.socket).during("pause the listener")?;
                }
                Ok(())
            }
            libc::EBADF | libc::EINVAL | libc::ENOTSOCK => {
                Err(Error::os("accept a connection", error))
            }
            // Linux reports a new connection's network errors here.
            _ => Ok(()),
        }
    }

    /// Rejects the next client with the spare descriptor. False if that was not enough.
    fn turn_away(&self, state: &mut State, reason: &Error) -> bool {
        let Some(Ok(mut client)) = state.spare.take().map(drop).map(|()| self.next_client()) else {
            return false;
        };
        if let Some(Ok(request)) = client.read() {
            let reason = format!("the server {reason}");
            let length = reason.len().min(MAX_PRIVATE_DATA);
            Connection::refuse(&client.socket, &request, &reason.as_bytes()[..length]);
        }
        client.give_up(reason);
        state.spare = Signal::new().ok();
        true
    }

    fn resume(&self, state: &mut State, key: u64) -> Option<Request> {
        let outcome = state.handshakes.get_mut(&key)?.read()?;
        self.remove(state, key)?.finish(outcome)
    }

    fn remove(&self, state: &mut State, key: u64) -> Option<Handshake> {
        let handshake = state.handshakes.remove(&key)?;
        let _ = epoll::delete(&self.set, &handshake.socket);
        Some(handshake)
    }

    fn drop_oldest(&self, state: &mut State, reason: &str) -> bool {
        let oldest = state.handshakes.keys().next().copied();
        let oldest = oldest.and_then(|key| self.remove(state, key));
        oldest.map(|handshake| handshake.give_up(reason)).is_some()
    }

    fn meet_deadlines(&self, state: &mut State) -> Option<Request> {
        let now = Instant::now();
        if state.paused_until.is_some_and(|until| until <= now) {
            state.paused_until = (self.watch(&self.socket, LISTENING).err()).map(|_| now + PAUSE);
        }
        while let Some((&key, oldest)) = state.handshakes.first_key_value()
            && oldest.deadline <= now
        {
            // The request may have come in time, while nobody was asking for one.
            if let Some(request) = self.resume(state, key) {
                return Some(request);
            }
            if let Some(handshake) = self.remove(state, key) {
                handshake.give_up("its handshake timed out");
            }
        }
        state.alarm_at = None;
        self.alarm.set(None);
        None
    }

    fn set_alarm(&self, state: &mut State) {
        let oldest = state.handshakes.values().next();
        let deadlines = [oldest.map(|oldest| oldest.deadline), state.paused_until];
        let next = deadlines.into_iter().flatten().min();
        if std::mem::replace(&mut state.alarm_at, next) != next {
            self.alarm.set(next);
        }
    }
}

impl provider::Listener for Listener {
    fn local_addr(&self) -> SocketAddr {
        self.address
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }

    fn next_request(&self) -> Result<Option<Request>> {
        let state = &mut *lock(&self.state);
        for _ in 0..STEPS {
            let request = match self.next_ready()? {
                None => return Ok(None),
                Some(LISTENING) => self.accept(state)?,
                Some(ALARM) => self.meet_deadlines(state),
                Some(key) => self.resume(state, key),
            };
            self.set_alarm(state);
            if request.is_some() {
                return Ok(request);
            }
        }
        // There is more to do, so make a new edge.
        state.alarm_at = Some(Instant::now());
        self.alarm.set(state.alarm_at);
        Ok(None)
    }

    /// Those within the backlog stay in TCP's queue, where they cost no descriptor. That queue
    /// gives up only its oldest.
    fn next_past_backlog(&self) -> Option<Box<dyn provider::Link>> {
        let waiting = sys::accept_queue(self.socket.as_fd()).ok()?;
        (self.backlog..waiting).find_map(|_| {
            let state = &mut *lock(&self.state);
            // The owner may be taking requests too.
            sys::accept_queue(self.socket.as_fd())
                .ok()
                .filter(|&now| now > self.backlog)?;
            let request = self.accept(state);
            self.set_alarm(state);
            Some(request.ok()??.0)
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A forked child may hold the socket too, and would keep it listening.
        socket::shut_down(&self.socket, Shutdown::Both);
    }
}

impl Handshake {
    /// `None` while the request is incomplete.
    fn read(&mut self) -> Option<Result<Frame, NoFrame>> {
        let stream = Stream::new(&self.socket);
        self.reader.read(Kind::Request, stream).transpose()
    }

    fn finish(self, outcome: Result<Frame, NoFrame>) -> Option<Request> {
        match outcome {
            Ok(request) if request.markers => {
                Connection::refuse(&self.socket, &request, &[]);
                self.give_up("it needs MPA markers, which this provider does not send");
            }
            Ok(request) => {
                let private_data = request.private_data.clone();
                let link = Link::requested(self.socket, self.peer, request);
                return Some((Box::new(link), private_data));
            }
            Err(failure) => self.give_up(failure),
        }
        None
    }

    fn give_up(self, reason: impl std::fmt::Display) {
        log::info!("dropped the client at {}: {reason}", self.peer);
        socket::shut_down(&self.socket, Shutdown::Both);
    }
}
