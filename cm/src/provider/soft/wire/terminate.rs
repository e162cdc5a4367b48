//! The Terminate message: why one side gave up on the other (RFC 5040, section 4.8).

use std::fmt;

use super::fpdu::{self, Header, Message};

const CONTROL_LENGTH: usize = 4;
/// The control word and the longest header that can follow it.
pub(crate) const MAX_TERMINATE: usize = CONTROL_LENGTH + fpdu::MAX_HEADER;

// The layer in the high nibble, and its kind of error in the low one.
const RDMAP_PROTECTION: u8 = 0x01;
const RDMAP_OPERATION: u8 = 0x02;
const DDP_TAGGED: u8 = 0x11;
const DDP_UNTAGGED: u8 = 0x12;
const MPA: u8 = 0x20;

const HAS_LENGTH: u8 = 0x80;
const HAS_DDP_HEADER: u8 = 0x40;
const HAS_READ_REQUEST: u8 = 0x20;
/// The same three flags, where little-endian siw puts them.
const SIW_FLAGS: u8 = 0x07;

macro_rules! violations {
    ($($name:ident = $class:ident, $code:literal, $meaning:literal;)*) => {
        /// A rule that a peer can break.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Violation {
            $(#[doc = $meaning] $name,)*
        }

        impl Violation {
            fn code(self) -> (u8, u8) {
                match self {
                    $(Self::$name => ($class, $code),)*
                }
            }

            fn from_code(class: u8, code: u8) -> Option<Self> {
                match (class, code) {
                    $(($class, $code) => Some(Self::$name),)*
                    _ => None,
                }
            }
        }

        impl fmt::Display for Violation {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$name => $meaning,)*
                })
            }
        }
    };
}

violations! {
    ReadKey = RDMAP_PROTECTION, 0x00, "a Read with an unknown or revoked key";
    ReadRange = RDMAP_PROTECTION, 0x01, "a Read outside its region";
    Permission = RDMAP_PROTECTION, 0x02, "a Read or Write that its region does not allow";
    Version = RDMAP_OPERATION, 0x05, "a frame of an unknown DDP or RDMAP version";
    Opcode = RDMAP_OPERATION, 0x06, "an unknown or unexpected kind of message";
    TooManyReads = RDMAP_OPERATION, 0x07, "more Reads at once than were agreed";
    Invalidate = RDMAP_OPERATION, 0x09, "a Send that invalidates a key";
    Malformed = RDMAP_OPERATION, 0xff, "a frame whose length does not fit its kind";
    PlacementKey = DDP_TAGGED, 0x00, "data for an unknown or revoked key";
    PlacementRange = DDP_TAGGED, 0x01, "data for a place outside its region";
    Queue = DDP_UNTAGGED, 0x01, "a message for the wrong queue";
    NoReceive = DDP_UNTAGGED, 0x02, "a message with no receive posted for it, or too small a one";
    Sequence = DDP_UNTAGGED, 0x03, "a message out of sequence";
    Offset = DDP_UNTAGGED, 0x04, "a segment out of order";
    TooLong = DDP_UNTAGGED, 0x05, "a message longer than the posted receive";
    Checksum = MPA, 0x02, "a frame with a bad CRC";
}

impl Violation {
    /// The payload of the Terminate that reports this. `header` is the offending one, or empty.
    pub(crate) fn emit(self, header: &[u8]) -> Vec<u8> {
        let (class, code) = self.code();
        let flags = match header.len() {
            0 => 0,
            fpdu::MAX_HEADER => HAS_LENGTH | HAS_DDP_HEADER | HAS_READ_REQUEST,
            _ => HAS_LENGTH | HAS_DDP_HEADER,
        };
        [&[class, code, flags, 0], header].concat()
    }
}

/// A Terminate from the peer. Any bytes make one, since the connection is over either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terminate {
    class: u8,
    code: u8,
    /// The message of ours that it quotes.
    pub culprit: Option<Message>,
}

impl Terminate {
    pub(crate) fn parse(payload: &[u8]) -> Self {
        let (&[class, code, flags, _], quoted) =
            (payload.split_first_chunk()).unwrap_or((&[0; CONTROL_LENGTH], &[]));
        // Little-endian siw swaps the nibbles too.
        let swapped = flags & SIW_FLAGS != 0 || class.rotate_left(4) == DDP_UNTAGGED;
        Self {
            class: if swapped { class.rotate_left(4) } else { class },
            code,
            culprit: Header::parse(quoted).ok().map(|header| header.message),
        }
    }

    /// A key, a range or a permission was refused.
    pub(crate) fn refuses_access(&self) -> bool {
        matches!(self.class, RDMAP_PROTECTION | DDP_TAGGED)
    }

    /// Only a Read's source is checked by RDMAP rather than by DDP.
    pub(crate) fn refuses_read(&self) -> bool {
        match self.culprit {
            Some(message) => self.refuses_access() && matches!(message, Message::ReadRequest(_)),
            None => self.class == RDMAP_PROTECTION,
        }
    }

    pub(crate) fn violation(&self) -> Option<Violation> {
        Violation::from_code(self.class, self.code)
    }
}

impl fmt::Display for Terminate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the peer terminated the connection ")?;
        match self.violation() {
            Some(violation) => write!(f, "over {violation}"),
            None => write!(
                f,
                "with iWARP error {:#04x}, code {:#04x}",
                self.class, self.code
            ),
        }
    }
}
