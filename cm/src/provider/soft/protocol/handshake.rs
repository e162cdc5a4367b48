//! What each side asks for in its MPA frame, and the terms that follow.

use std::io::{self, Read};

use bytes::Bytes;

use crate::provider::soft::wire::mpa::{Enhanced, Frame, Kind, Malformed, Parsed, ReadyBy};

pub(crate) const MAX_READ_DEPTH: u8 = 128;

/// siw counts this and four bytes more in eight bits.
pub(crate) const MAX_PRIVATE_DATA: usize = 251;

/// We take every kind of ready message. siw never takes a Send, which tells it from us.
const ANY_READY_MESSAGE: ReadyBy = ReadyBy {
    send: true,
    write: true,
    read: true,
};

/// This side's settings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wishes {
    pub crc: bool,
    pub inbound_reads: u8,
    pub outbound_reads: u8,
}

/// How the first FPDU of a connection comes about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Opening {
    /// We are the initiator, and just speak.
    #[default]
    Speak,
    /// We are the initiator, and owe the responder an empty message.
    ReadyWrite,
    ReadyRead,
    ReadySend,
    /// We are the responder, and are owed one.
    AwaitReady,
    /// We are the responder, and the initiator may or may not speak first.
    AwaitAnything,
}

/// What the two frames settled.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms {
    pub crc: bool,
    pub inbound_reads: usize,
    pub outbound_reads: usize,
    pub opening: Opening,
    /// The peer parses FPDUs wherever TCP cuts them. Any other gets whole ones in each segment.
    pub unaligned: bool,
}

impl Wishes {
    /// siw rounds the depth that it is granted up to a power of two, so grant one.
    fn granted_reads(self) -> u16 {
        match self.inbound_reads.min(MAX_READ_DEPTH) {
            0 => 0,
            depth => depth.next_power_of_two().into(),
        }
    }

    fn wanted_reads(self, peer: Option<Enhanced>) -> u16 {
        let wanted = u16::from(self.outbound_reads.min(MAX_READ_DEPTH));
        peer.map_or(wanted, |peer| wanted.min(peer.inbound_reads))
    }

    fn terms(self, peer: &Frame, opening: Opening) -> Terms {
        Terms {
            crc: self.crc || peer.crc,
            inbound_reads: self.granted_reads().into(),
            outbound_reads: self.wanted_reads(peer.enhanced).into(),
            opening,
            unaligned: ready_by(peer) == Some(ANY_READY_MESSAGE),
        }
    }

    pub(crate) fn request(self, private_data: &[u8]) -> Frame {
        Frame {
            markers: false,
            crc: self.crc,
            rejected: false,
            revision: 2,
            enhanced: Some(Enhanced {
                inbound_reads: self.granted_reads(),
                outbound_reads: self.wanted_reads(None),
                ready_by: Some(ANY_READY_MESSAGE),
            }),
            private_data: Bytes::copy_from_slice(private_data),
        }
    }

    /// The responder's side: the reply that accepts `request`.
    pub(crate) fn accept(self, request: &Frame, private_data: &[u8]) -> (Frame, Terms) {
        let reply = Frame {
            markers: false,
            crc: self.crc || request.crc,
            rejected: false,
            revision: request.revision,
            enhanced: request.enhanced.map(|peer| Enhanced {
                inbound_reads: self.granted_reads(),
                outbound_reads: self.wanted_reads(Some(peer)),
                ready_by: peer.ready_by,
            }),
            private_data: Bytes::copy_from_slice(private_data),
        };
        let opening = match ready_by(request) {
            Some(ready) if ready.send || ready.write || ready.read => Opening::AwaitReady,
            _ => Opening::AwaitAnything,
        };
        (reply, self.terms(request, opening))
    }

    /// The initiator's side: the terms of a reply that accepts.
    pub(crate) fn conclude(self, reply: &Frame) -> Result<Terms, &'static str> {
        if reply.markers {
            return Err("it needs MPA markers, which this provider does not send");
        }
        let opening = match ready_by(reply) {
            None => Opening::Speak,
            Some(ReadyBy { write: true, .. }) => Opening::ReadyWrite,
            Some(ReadyBy { read: true, .. }) => Opening::ReadyRead,
            Some(ReadyBy { send: true, .. }) => Opening::ReadySend,
            Some(_) => return Err("it agrees to peer-to-peer set-up but takes no ready message"),
        };
        Ok(self.terms(reply, opening))
    }
}

fn ready_by(frame: &Frame) -> Option<ReadyBy> {
    frame.enhanced?.ready_by
}

/// The reply that turns `request` down. It keeps the request's form, which siw relies on.
pub(crate) fn rejection(request: &Frame, private_data: &[u8]) -> Frame {
    Frame {
        markers: false,
        rejected: true,
        private_data: Bytes::copy_from_slice(private_data),
        ..request.clone()
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum NoFrame {
    #[error("it closed the connection before the iWARP handshake was done")]
    Closed,
    #[error("{0}")]
    Malformed(Malformed),
    #[error(transparent)]
    Io(io::Error),
}

/// Collects an MPA frame, and not one byte of what follows it.
#[derive(Default)]
pub(crate) struct FrameReader(Vec<u8>);

impl FrameReader {
    /// `None` if `from` would block first.
    pub(crate) fn read(
        &mut self,
        kind: Kind,
        mut from: impl Read,
    ) -> Result<Option<Frame>, NoFrame> {
        loop {
            let missing = match Frame::parse(kind, &self.0).map_err(NoFrame::Malformed)? {
                Parsed::Frame(frame) => return Ok(Some(frame)),
                Parsed::Needs(missing) => missing,
            };
            let mut buffer = [0; 512];
            match from.read(&mut buffer[..missing]) {
                Ok(0) => return Err(NoFrame::Closed),
                Ok(count) => self.0.extend_from_slice(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(NoFrame::Io(error)),
            }
        }
    }
}
