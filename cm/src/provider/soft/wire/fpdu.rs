//! An FPDU: MPA's length, a DDP (RFC 5041) and RDMAP (RFC 5040) header, payload, padding and CRC.

use super::field;
use super::terminate::Violation;

/// Header lengths, with MPA's length field. None is shorter than a tagged header.
pub(crate) const TAGGED_HEADER: usize = 16;
pub(crate) const UNTAGGED_HEADER: usize = 20;
pub(crate) const MAX_HEADER: usize = 48;
pub(crate) const CRC_LENGTH: usize = 4;
const LENGTH_FIELD: usize = 2;

/// The longest FPDU that we send: within RFC 5044's limit of 64,768 bytes for what it carries.
pub(crate) const MAX_FPDU: usize = 64_768;

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const DDP_VERSION: u8 = 0x01;
const RDMAP_VERSION: u8 = 0x40;

const WRITE: u8 = 0;
const READ_REQUEST: u8 = 1;
const READ_RESPONSE: u8 = 2;
const SEND: u8 = 3;
const SEND_INVALIDATE: u8 = 4;
const SEND_SOLICITED: u8 = 5;
const SEND_SOLICITED_INVALIDATE: u8 = 6;
const TERMINATE: u8 = 7;

const SEND_QUEUE: u32 = 0;
const READ_QUEUE: u32 = 1;
const TERMINATE_QUEUE: u32 = 2;

/// A place in tagged memory: an STag and a tagged offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub key: u32,
    pub address: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReadRequest {
    pub sequence: u32,
    pub sink: Place,
    pub length: u32,
    pub source: Place,
}

/// What an FPDU is a part of, and where its payload belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    Write(Place),
    ReadRequest(ReadRequest),
    ReadResponse(Place),
    Send {
        solicited: bool,
        sequence: u32,
        offset: u32,
    },
    Terminate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub message: Message,
    pub last: bool,
    /// The length of the payload.
    pub length: usize,
}

/// The length of the header that starts with `start`, or a lower bound while that is too short.
#[inline]
pub(crate) fn header_length(start: &[u8]) -> usize {
    match *start {
        [_, _, ddp, rdmap, ..] if ddp & TAGGED == 0 => match rdmap & 0x0f {
            READ_REQUEST => MAX_HEADER,
            _ => UNTAGGED_HEADER,
        },
        _ => TAGGED_HEADER,
    }
}

/// The zeros that follow a payload. Every header is a multiple of four bytes long.
#[inline]
pub(crate) fn padding(payload: usize) -> usize {
    payload.wrapping_neg() % 4
}

impl Message {
    /// The same message, `bytes` further on.
    #[inline]
    pub(crate) fn advanced(mut self, bytes: usize) -> Self {
        match &mut self {
            Self::Write(place) | Self::ReadResponse(place) => {
                place.address = place.address.wrapping_add(bytes as u64);
            }
            Self::Send { offset, .. } => *offset += bytes as u32,
            Self::ReadRequest(_) | Self::Terminate => {}
        }
        self
    }
}

impl Place {
    /// For an empty Read or Write. Some cards refuse a key of 0 even there.
    pub(crate) const NOWHERE: Self = Self { key: 1, address: 0 };

    fn parse(bytes: &[u8], offset: usize) -> Self {
        Self {
            key: u32::from_be_bytes(field(bytes, offset)),
            address: u64::from_be_bytes(field(bytes, offset + 4)),
        }
    }

    fn emit(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.key.to_be_bytes());
        out.extend_from_slice(&self.address.to_be_bytes());
    }
}

impl Header {
    #[inline(always)]
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Violation> {
        let header_length = header_length(bytes);
        if bytes.len() < header_length {
            return Err(Violation::Malformed);
        }
        let (ddp, rdmap) = (bytes[2], bytes[3]);
        if ddp & 0x03 != DDP_VERSION || rdmap & 0xc0 != RDMAP_VERSION {
            return Err(Violation::Version);
        }
        let total = LENGTH_FIELD + usize::from(u16::from_be_bytes(field(bytes, 0)));
        let length = (total.checked_sub(header_length)).ok_or(Violation::Malformed)?;
        let last = ddp & LAST != 0;
        let message = match (ddp & TAGGED != 0, rdmap & 0x0f) {
            (true, WRITE) => Message::Write(Place::parse(bytes, 4)),
            (true, READ_RESPONSE) => Message::ReadResponse(Place::parse(bytes, 4)),
            (true, _) => return Err(Violation::Opcode),
            (false, opcode) => Self::parse_untagged(opcode, bytes)?,
        };
        match message {
            Message::ReadRequest(_) if length != 0 || !last => Err(Violation::Malformed),
            _ => Ok(Self {
                message,
                last,
                length,
            }),
        }
    }

    #[inline(always)]
    fn parse_untagged(opcode: u8, bytes: &[u8]) -> Result<Message, Violation> {
        let word = |offset| u32::from_be_bytes(field(bytes, offset));
        let (queue, sequence, offset) = (word(8), word(12), word(16));
        match (opcode, queue) {
            (SEND | SEND_SOLICITED, SEND_QUEUE) => Ok(Message::Send {
                solicited: opcode == SEND_SOLICITED,
                sequence,
                offset,
            }),
            (READ_REQUEST, READ_QUEUE) if offset != 0 => Err(Violation::Offset),
            (READ_REQUEST, READ_QUEUE) => Ok(Message::ReadRequest(ReadRequest {
                sequence,
                sink: Place::parse(bytes, 20),
                length: word(32),
                source: Place::parse(bytes, 36),
            })),
            (TERMINATE, TERMINATE_QUEUE) => Ok(Message::Terminate),
            (SEND_INVALIDATE | SEND_SOLICITED_INVALIDATE, _) => Err(Violation::Invalidate),
            (SEND | SEND_SOLICITED | READ_REQUEST | TERMINATE, _) => Err(Violation::Queue),
            _ => Err(Violation::Opcode),
        }
    }

    #[inline]
    pub(crate) fn emit(&self, out: &mut Vec<u8>) {
        let start = |out: &mut Vec<u8>, header: usize, tagged: u8, opcode: u8| {
            let [high, low] = ((header - LENGTH_FIELD + self.length) as u16).to_be_bytes();
            let ddp = tagged | if self.last { LAST } else { 0 } | DDP_VERSION;
            out.extend_from_slice(&[high, low, ddp, RDMAP_VERSION | opcode]);
        };
        let untagged = |out: &mut Vec<u8>, queue: u32, sequence: u32, offset: u32| {
            let words = [0, queue, sequence, offset].map(u32::to_be_bytes);
            out.extend_from_slice(words.as_flattened());
        };
        match self.message {
            Message::Write(place) => {
                start(out, TAGGED_HEADER, TAGGED, WRITE);
                place.emit(out);
            }
            Message::ReadResponse(place) => {
                start(out, TAGGED_HEADER, TAGGED, READ_RESPONSE);
                place.emit(out);
            }
            Message::Send {
                solicited,
                sequence,
                offset,
            } => {
                let opcode = if solicited { SEND_SOLICITED } else { SEND };
                start(out, UNTAGGED_HEADER, 0, opcode);
                untagged(out, SEND_QUEUE, sequence, offset);
            }
            Message::ReadRequest(read) => {
                start(out, MAX_HEADER, 0, READ_REQUEST);
                untagged(out, READ_QUEUE, read.sequence, 0);
                read.sink.emit(out);
                out.extend_from_slice(&read.length.to_be_bytes());
                read.source.emit(out);
            }
            Message::Terminate => {
                start(out, UNTAGGED_HEADER, 0, TERMINATE);
                untagged(out, TERMINATE_QUEUE, 1, 0);
            }
        }
    }
}

/// The running CRC-32C of one FPDU, on a connection that may not use one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Checksum(Option<u32>);

impl Checksum {
    pub(crate) fn new(enabled: bool) -> Self {
        Self(enabled.then_some(0))
    }

    #[inline]
    pub(crate) fn add(&mut self, bytes: &[u8]) {
        if let Some(sum) = &mut self.0 {
            *sum = crc32c::crc32c_append(*sum, bytes);
        }
    }

    /// Appends the padding for a payload of `length` bytes, and the CRC field.
    #[inline]
    pub(crate) fn emit_trailer(mut self, length: usize, out: &mut Vec<u8>) {
        let padding = &[0; 3][..padding(length)];
        self.add(padding);
        out.extend_from_slice(padding);
        out.extend_from_slice(&self.0.unwrap_or(0).to_le_bytes());
    }

    #[inline]
    pub(crate) fn matches(mut self, trailer: &[u8]) -> bool {
        let (padding, stated) = trailer.split_at(trailer.len() - CRC_LENGTH);
        self.add(padding);
        self.0.is_none_or(|sum| sum.to_le_bytes() == stated)
    }
}
