//! From a bare socket to an open connection.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustix::event::PollFlags;
use socket2::Socket;

use super::deadlines::Deadline;
use super::{Actor, Connection, Liveness, Phase, Shared, Signals};
use crate::error::{During, Error, Result};
use crate::provider::soft::domain::Domain;
use crate::provider::soft::protocol::Stop;
use crate::provider::soft::protocol::handshake::{
    self, FrameReader, NoFrame, Opening, Terms, Wishes,
};
use crate::provider::soft::service::Enrolment;
use crate::provider::soft::socket::{self, Stream};
use crate::provider::soft::wire::mpa::{Frame, Kind};
use crate::provider::{Event, Options, Provider};

/// How long a responder that is promised no ready message waits before it speaks first.
const COURTESY: Duration = Duration::from_millis(100);

/// When to repeat the ready message to a responder that has said nothing. siw starts to listen
/// just after it replies, and overlooks what came in between until more comes.
const NUDGE: Duration = Duration::from_millis(20);
const LAST_NUDGE: Duration = Duration::from_secs(2);

fn wishes(options: &Options) -> Wishes {
    Wishes {
        crc: options.crc,
        inbound_reads: options.responder_resources,
        outbound_reads: options.initiator_depth,
    }
}

impl Connection {
    pub(crate) fn initiator(socket: Arc<Socket>, peer: SocketAddr) -> Arc<Shared> {
        let shared = Self::share(socket, peer, Phase::Resolved);
        shared.lock().events.push_back(Event::Resolved);
        shared
    }

    pub(crate) fn responder(socket: Arc<Socket>, peer: SocketAddr, request: Frame) -> Arc<Shared> {
        Self::share(socket, peer, Phase::Requested(request))
    }

    /// `shared` is this connection's own.
    pub(crate) fn equip(
        &mut self,
        shared: Arc<Shared>,
        domain: Arc<Domain>,
        signals: Arc<Signals>,
    ) -> Result<()> {
        if !self.has_ended() && self.enrolment.is_none() {
            self.enrolment = Some(Enrolment::new(shared).during("start the background thread")?);
        }
        self.session.set_domain(domain);
        self.sleepers.attach(signals);
        Ok(())
    }

    fn configure(&mut self, options: &Options) -> Result<()> {
        self.linger = options.linger;
        self.liveness = (options.keepalive)
            .map(|bound| Liveness::enable(&self.socket, bound))
            .transpose()
            .during("turn on TCP keepalive")?;
        Ok(())
    }

    pub(crate) fn connect(&mut self, private_data: &[u8], options: &Options) -> Result<()> {
        let Phase::Resolved = self.phase else {
            return Err(Error::Closed);
        };
        self.configure(options)?;
        let wishes = wishes(options);
        (self.session).preface(&wishes.request(private_data).emit(Kind::Request));
        self.phase = Phase::Connecting(wishes, FrameReader::default());
        match self.socket.connect(&self.peer.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => {
                self.abort(self.not_connected(error));
            }
            _ => self.send_request(),
        }
        self.settle(Actor::Caller);
        Ok(())
    }

    /// Until TCP has connected this would block, and if TCP fails this is told why.
    fn send_request(&mut self) {
        while self.session.has_unsent() {
            match self.session.transmit(&mut Stream::new(&self.socket)) {
                Ok(_) => self.congested = false,
                Err(Stop::Io(error)) if error.kind() != io::ErrorKind::WouldBlock => {
                    return self.abort(self.not_connected(error));
                }
                Err(_) => {
                    self.congested = true;
                    return;
                }
            }
        }
    }

    /// Carries an initiator's handshake as far as it will go.
    pub(super) fn shake_hands(&mut self) {
        self.send_request();
        let Phase::Connecting(wishes, reader) = &mut self.phase else {
            return;
        };
        let wishes = *wishes;
        let outcome = match reader.read(Kind::Reply, Stream::new(&self.socket)) {
            Ok(None) => return,
            Ok(Some(reply)) if reply.rejected => Err(self.rejected(reply.private_data)),
            Ok(Some(reply)) => match wishes.conclude(&reply) {
                Ok(terms) => Ok((terms, reply.private_data)),
                Err(reason) => Err(self.unreachable(reason)),
            },
            Err(NoFrame::Io(error)) => Err(self.not_connected(error)),
            // TCP connects a socket to itself if it draws the very port that nobody listens on.
            Err(_) if self.is_talking_to_itself() => {
                Err(self.not_connected(io::ErrorKind::ConnectionRefused.into()))
            }
            // The listener closed with our request read.
            Err(NoFrame::Closed) => Err(self.rejected(Bytes::new())),
            Err(failure) => Err(self.unreachable(failure)),
        };
        match outcome {
            Ok((terms, private_data)) => self.open(terms, private_data),
            Err(error) => self.abort(error),
        }
    }

    pub(crate) fn accept(&mut self, private_data: &[u8], options: &Options) -> Result<()> {
        let Phase::Requested(request) = &self.phase else {
            return Err(Error::Closed);
        };
        let (reply, terms) = wishes(options).accept(request, private_data);
        self.configure(options)?;
        if socket::ready(self.socket.as_fd(), PollFlags::RDHUP, Duration::ZERO).is_empty() {
            self.hold = match terms.opening {
                Opening::AwaitReady => options.timeout,
                _ => COURTESY,
            };
            self.session.preface(&reply.emit(Kind::Reply));
            self.open(terms, Bytes::new());
        } else {
            self.abort(Error::Disconnected);
        }
        self.settle(Actor::Caller);
        Ok(())
    }

    pub(crate) fn reject(&mut self, private_data: &[u8]) {
        if let Phase::Requested(request) = &self.phase {
            Self::refuse(&self.socket, request, private_data);
            self.abort(Error::Closed);
            self.settle(Actor::Caller);
        }
    }

    /// Answers `request` with a rejection, which always fits a socket that has sent nothing.
    pub(crate) fn refuse(socket: &Socket, request: &Frame, private_data: &[u8]) {
        let reply = handshake::rejection(request, private_data).emit(Kind::Reply);
        if let Err(error) = io::Write::write_all(&mut Stream::new(socket), &reply) {
            log::debug!("a client left before its rejection: {error}");
        }
        socket::shut_down(socket, Shutdown::Write);
    }

    fn open(&mut self, terms: Terms, private_data: Bytes) {
        const SMALLEST_SEGMENT: u32 = 536;
        let segment_size = match terms.unaligned {
            true => u32::MAX,
            false => self.socket.tcp_mss().unwrap_or(SMALLEST_SEGMENT),
        };
        self.session.start(terms, segment_size as usize);
        self.phase = Phase::Open;
        self.events.push_back(Event::Established {
            private_data,
            can_read: terms.outbound_reads > 0,
            route: None,
        });
        if terms.opening == Opening::ReadyWrite && !terms.unaligned {
            self.hold = NUDGE;
            self.schedule(Deadline::Nudge, NUDGE);
        }
        self.watch_for_silence();
        self.transmit(Actor::Caller);
    }

    /// Sees to it that a responder with something to say does not wait for ever.
    #[inline]
    pub(super) fn limit_hold(&mut self) {
        if self.session.is_held() {
            self.schedule(Deadline::Hold, self.hold);
        }
    }

    pub(super) fn nudge(&mut self) {
        if !self.session.has_heard() {
            self.session.probe();
            self.hold *= 8;
            if self.hold <= LAST_NUDGE {
                self.schedule(Deadline::Nudge, self.hold);
            }
        }
    }

    fn is_talking_to_itself(&self) -> bool {
        let local = self.socket.local_addr();
        local.is_ok_and(|local| local.as_socket() == Some(self.peer))
    }

    fn not_connected(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::ConnectionRefused => Error::Refused {
                provider: Provider::Soft,
                address: self.peer,
            },
            // The listener closed with our request unread.
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => {
                self.rejected(Bytes::new())
            }
            _ => self.unreachable(error),
        }
    }

    fn rejected(&self, data: Bytes) -> Error {
        Error::Rejected {
            provider: Provider::Soft,
            address: self.peer,
            data,
        }
    }

    fn unreachable(&self, reason: impl ToString) -> Error {
        Error::Unreachable {
            provider: Provider::Soft,
            address: self.peer,
            reason: reason.to_string().into(),
        }
    }
}
