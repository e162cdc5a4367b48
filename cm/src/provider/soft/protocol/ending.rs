//! How a session ends: who is told what, and with which status.

use std::io;

use super::inbound::Inbound;
use super::queues::Work;
use super::{Session, Stop};
use crate::error::Error;
use crate::provider::Status;
use crate::provider::soft::wire::fpdu::Message;
use crate::provider::soft::wire::terminate::{Terminate, Violation};

impl Session {
    /// Flushes both queues, and drops whatever has not been written.
    pub(crate) fn close(&mut self) {
        self.close_with(None);
    }

    /// Flushes the send queue alone, and whatever is posted to it later.
    pub(crate) fn close_sends(&mut self) {
        self.close_sends_with(None);
    }

    /// Closes over `stop`, and leaves a Terminate to be transmitted if the peer is at fault.
    #[cold]
    pub(crate) fn fail(&mut self, stop: Stop) -> Error {
        let header = self.inbound.raw_header();
        let (error, terminate) = match stop {
            Stop::Io(error) => (lost(error), None),
            Stop::Terminated(terminate) => (self.blame(&terminate), None),
            Stop::TooLong { capacity } => (
                Error::MessageTooLong { capacity },
                Some(Violation::TooLong.emit(header)),
            ),
            Stop::Revoked => (
                Error::Protocol("the peer was still reading a region when it was revoked".into()),
                Some(Violation::ReadKey.emit(&[])),
            ),
            Stop::Violation(violation) => (
                Error::Protocol(format!("the peer sent {violation}").into()),
                Some(match violation {
                    Violation::Checksum => violation.emit(&[]),
                    _ => violation.emit(header),
                }),
            ),
        };
        self.close_with(terminate.as_deref());
        error
    }

    fn close_sends_with(&mut self, terminate: Option<&[u8]>) {
        self.outbound.close(&self.sends, terminate);
        self.sends.flush();
        (self.running, self.sends_closed) = (false, true);
    }

    fn close_with(&mut self, terminate: Option<&[u8]>) {
        self.close_sends_with(terminate);
        self.inbound = Inbound::default();
        self.receives.flush();
        self.domain = None;
        (self.held, self.closed) = (false, true);
    }

    /// Gives the peer's verdict to the request that it is about, if that is still outstanding.
    fn blame(&mut self, terminate: &Terminate) -> Error {
        let (operation, status) = match (terminate.culprit, terminate.violation()) {
            _ if terminate.refuses_read() => ("read", Status::REMOTE_ACCESS),
            (None | Some(Message::Write(_)), _) if terminate.refuses_access() => {
                ("write", Status::REMOTE_ACCESS)
            }
            (_, Some(Violation::TooLong)) => ("send", Status::REMOTE_INVALID_REQUEST),
            _ => return Error::Protocol(terminate.to_string().into()),
        };
        let is_culprit = |work: &Work| match (terminate.culprit, work.message) {
            (Some(Message::ReadRequest(quoted)), Message::ReadRequest(read)) => {
                quoted.source == read.source && quoted.length == read.length
            }
            (None, Message::ReadRequest(_)) => terminate.refuses_read(),
            (Some(Message::Write(quoted)), Message::Write(start)) => {
                let offset = quoted.address.wrapping_sub(start.address);
                quoted.key == start.key && offset < work.source.len() as u64
            }
            (Some(Message::Send { sequence, .. }), Message::Send { sequence: ours, .. }) => {
                sequence == ours
            }
            _ => false,
        };
        let earlier = self.sends.iter().position(is_culprit);
        if let Some(earlier) = earlier {
            (0..earlier).for_each(|_| self.sends.retire(Status::FLUSHED));
            self.sends.retire(status);
        }
        Error::Failed { operation, status }
    }
}

fn lost(error: io::Error) -> Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match error.kind() {
        BrokenPipe | ConnectionReset | UnexpectedEof => Error::Disconnected,
        _ => Error::os("keep the TCP connection", error),
    }
}
