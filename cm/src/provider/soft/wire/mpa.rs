//! MPA's request and reply frames (RFC 5044), with enhanced set-up (RFC 6581).

use std::fmt;

use bytes::Bytes;

use super::field;

const KEY_LENGTH: usize = 16;
const FIXED_LENGTH: usize = 20;
const ENHANCED_LENGTH: usize = 4;
const MAX_PRIVATE_DATA: usize = 512;

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECTED: u8 = 0x20;
const ENHANCED: u8 = 0x10;

const DEPTH: u16 = 0x3fff;
const PEER_TO_PEER: u16 = 0x8000;
const READY_BY_SEND: u16 = 0x4000;
const READY_BY_WRITE: u16 = 0x8000;
const READY_BY_READ: u16 = 0x4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Request,
    Reply,
}

impl Kind {
    fn key(self) -> &'static [u8; KEY_LENGTH] {
        match self {
            Self::Request => b"MPA ID Req Frame",
            Self::Reply => b"MPA ID Rep Frame",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub markers: bool,
    pub crc: bool,
    pub rejected: bool,
    pub revision: u8,
    pub enhanced: Option<Enhanced>,
    pub private_data: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Enhanced {
    /// IRD: the Reads that the frame's sender takes at once.
    pub inbound_reads: u16,
    /// ORD: the Reads that it wants to have in flight.
    pub outbound_reads: u16,
    /// Present for peer-to-peer set-up.
    pub ready_by: Option<ReadyBy>,
}

/// The empty messages by which an initiator may say that it is ready to receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReadyBy {
    pub send: bool,
    pub write: bool,
    pub read: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Parsed {
    Frame(Frame),
    /// At least this many more bytes belong to the frame.
    Needs(usize),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Malformed {
    NotMpa(Vec<u8>),
    Revision(u8),
    Length(usize),
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotMpa(start) => write!(
                f,
                "it does not speak iWARP (it sent \"{}\")",
                start.escape_ascii()
            ),
            Self::Revision(revision) => write!(f, "it speaks unknown MPA revision {revision}"),
            Self::Length(length) => {
                write!(f, "its MPA frame has an impossible length of {length}")
            }
        }
    }
}

impl Frame {
    /// Parses the start of a stream. Another protocol is known by its first wrong byte.
    pub(crate) fn parse(kind: Kind, bytes: &[u8]) -> Result<Parsed, Malformed> {
        let start = &bytes[..bytes.len().min(KEY_LENGTH)];
        if !kind.key().starts_with(start) {
            return Err(Malformed::NotMpa(start.to_vec()));
        }
        if bytes.len() < FIXED_LENGTH {
            return Ok(Parsed::Needs(FIXED_LENGTH - bytes.len()));
        }
        let (flags, revision) = (bytes[16], bytes[17]);
        if !(1..=2).contains(&revision) {
            return Err(Malformed::Revision(revision));
        }
        let is_enhanced = revision == 2 && flags & ENHANCED != 0;
        let skipped = if is_enhanced { ENHANCED_LENGTH } else { 0 };
        let length = usize::from(u16::from_be_bytes(field(bytes, 18)));
        if !(skipped..=MAX_PRIVATE_DATA).contains(&length) {
            return Err(Malformed::Length(length));
        }
        let Some(body) = bytes[FIXED_LENGTH..].get(..length) else {
            return Ok(Parsed::Needs(FIXED_LENGTH + length - bytes.len()));
        };
        Ok(Parsed::Frame(Self {
            markers: flags & MARKERS != 0,
            crc: flags & CRC != 0,
            rejected: flags & REJECTED != 0,
            revision,
            enhanced: is_enhanced.then(|| Enhanced::parse(body)),
            private_data: Bytes::copy_from_slice(&body[skipped..]),
        }))
    }

    pub(crate) fn emit(&self, kind: Kind) -> Vec<u8> {
        let flags = bit(self.markers, MARKERS)
            | bit(self.crc, CRC)
            | bit(self.rejected, REJECTED)
            | bit(self.enhanced.is_some(), ENHANCED);
        let enhanced = self.enhanced.map(Enhanced::emit);
        let enhanced = enhanced.as_ref().map_or(&[][..], |words| words);
        let length = (enhanced.len() + self.private_data.len()) as u16;
        [
            &kind.key()[..],
            &[flags, self.revision],
            &length.to_be_bytes(),
            enhanced,
            &self.private_data,
        ]
        .concat()
    }
}

impl Enhanced {
    fn parse(bytes: &[u8]) -> Self {
        let first = u16::from_be_bytes(field(bytes, 0));
        let second = u16::from_be_bytes(field(bytes, 2));
        Self {
            inbound_reads: first & DEPTH,
            outbound_reads: second & DEPTH,
            ready_by: (first & PEER_TO_PEER != 0).then_some(ReadyBy {
                send: first & READY_BY_SEND != 0,
                write: second & READY_BY_WRITE != 0,
                read: second & READY_BY_READ != 0,
            }),
        }
    }

    fn emit(self) -> [u8; ENHANCED_LENGTH] {
        let (mut first, mut second) = (self.inbound_reads, self.outbound_reads);
        if let Some(ready) = self.ready_by {
            first |= PEER_TO_PEER | bit(ready.send, READY_BY_SEND);
            second |= bit(ready.write, READY_BY_WRITE) | bit(ready.read, READY_BY_READ);
        }
        (u32::from(first) << 16 | u32::from(second)).to_be_bytes()
    }
}

fn bit<T: Default>(set: bool, mask: T) -> T {
    if set { mask } else { T::default() }
}
