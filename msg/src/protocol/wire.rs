//! The bytes on the wire. Whatever a peer sends is parsed here first.

use crate::{Error, Result};

/// The most receives that one side may have granted and unused.
pub const MAX_CREDITS: u8 = 255;
/// The bytes before each message.
pub const PREFIX: usize = 4;

/// Some receives that have been posted, all of one size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub count: u8,
    /// Each holds two to the power of this many bytes.
    pub order: u8,
}

impl Grant {
    pub const NONE: Self = Self { count: 0, order: 0 };
    /// What an idle connection has posted. No receive is smaller.
    pub const BASE: Self = Self {
        count: 32,
        order: 8,
    };
    pub const MAX_ORDER: u8 = 30;

    #[inline]
    pub const fn size(self) -> usize {
        1 << self.order
    }

    #[inline]
    fn parse(count: u8, order: u8) -> Result<Self> {
        match count {
            0 => Ok(Self::NONE),
            _ => check_order(order).map(|order| Self { count, order }),
        }
    }
}

#[inline(always)]
fn check_order(order: u8) -> Result<u8> {
    match (Grant::BASE.order..=Grant::MAX_ORDER).contains(&order) {
        true => Ok(order),
        false => Err(Error::protocol(format!(
            "the peer names receives of 2^{order} bytes"
        ))),
    }
}

/// The private data of a connect, and of an accept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub grant: Grant,
    pub max_message_size: u32,
}

impl Hello {
    const MAGIC: [u8; 4] = *b"RMSG";
    const VERSION: u8 = 1;
    pub const LENGTH: usize = 12;

    pub fn encode(self) -> [u8; Self::LENGTH] {
        let mut bytes = [0; Self::LENGTH];
        bytes[..4].copy_from_slice(&Self::MAGIC);
        bytes[4..8].copy_from_slice(&[Self::VERSION, 0, self.grant.count, self.grant.order]);
        bytes[8..].copy_from_slice(&self.max_message_size.to_be_bytes());
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        match bytes.strip_prefix(&Self::MAGIC) {
            None => Err(Error::protocol(
                "the handshake has the wrong magic number; both sides must speak rdma-msg",
            )),
            Some(&[Self::VERSION, _, count, order, a, b, c, d, ..]) => Ok(Self {
                grant: Grant::parse(count, order)?,
                max_message_size: u32::from_be_bytes([a, b, c, d]),
            }),
            Some([] | [Self::VERSION, ..]) => Err(Error::protocol("the handshake is cut off")),
            Some([version, ..]) => Err(Error::protocol(format!(
                "the handshake has version {version}, but only version {} is spoken here",
                Self::VERSION
            ))),
        }
    }

    /// A client grants nothing yet, which keeps the server from speaking first.
    pub fn of_client(self) -> Result<Self> {
        match self.grant.count {
            0 => Ok(self),
            _ => Err(Error::protocol("a client's handshake cannot grant credits")),
        }
    }

    pub fn of_server(self) -> Result<Self> {
        match self.grant.count {
            0 => Err(Error::protocol("the server's handshake grants no credits")),
            _ => Ok(self),
        }
    }
}

/// The receives that a side would like its peer to post.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wish {
    pub order: u8,
    /// Many, because it has run out of credits.
    pub deep: bool,
}

impl Wish {
    pub const BASE: Self = Self {
        order: Grant::BASE.order,
        deep: false,
    };
}

/// The start of every frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// A message is unfinished at the end of this frame.
    pub more: bool,
    /// The message that was unfinished before this frame is withdrawn.
    pub withdraw: bool,
    /// No message follows this frame.
    pub finish: bool,
    /// The grant is only for frames without a body, until a frame comes without this.
    pub hold: bool,
    pub wish: Wish,
    pub grant: Grant,
    /// How many frames the sender has received, wrapping.
    pub seen: u32,
}

impl Header {
    pub const SIZE: usize = 8;

    const MORE: u8 = 0x01;
    const WITHDRAW: u8 = 0x02;
    const FINISH: u8 = 0x04;
    const HOLD: u8 = 0x08;
    const DEEP: u8 = 0x10;
    const UNKNOWN: u8 = 0xe0;

    #[inline(always)]
    pub fn encode(self) -> [u8; Self::SIZE] {
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        let flags = flag(self.more, Self::MORE)
            | flag(self.withdraw, Self::WITHDRAW)
            | flag(self.finish, Self::FINISH)
            | flag(self.hold, Self::HOLD)
            | flag(self.wish.deep, Self::DEEP);
        let ([a, b, c, d], grant) = (self.seen.to_be_bytes(), self.grant);
        [flags, self.wish.order, grant.count, grant.order, a, b, c, d]
    }

    /// Whether `frame` starts with a header that neither ends nor continues anything.
    #[inline(always)]
    pub fn is_plain(frame: &[u8]) -> bool {
        (frame.first()).is_some_and(|flags| flags & !(Self::HOLD | Self::DEEP) == 0)
    }

    #[inline(always)]
    pub fn parse(frame: &[u8]) -> Result<Self> {
        let &[flags, wish, count, order, a, b, c, d, ..] = frame else {
            return Err(Error::protocol("a frame is cut off in its header"));
        };
        if flags & Self::UNKNOWN != 0 {
            return Err(Error::protocol(format!(
                "a frame has the unknown flags {flags:#04x}"
            )));
        }
        Ok(Self {
            more: flags & Self::MORE != 0,
            withdraw: flags & Self::WITHDRAW != 0,
            finish: flags & Self::FINISH != 0,
            hold: flags & Self::HOLD != 0,
            wish: Wish {
                order: check_order(wish)?,
                deep: flags & Self::DEEP != 0,
            },
            grant: Grant::parse(count, order)?,
            seen: u32::from_be_bytes([a, b, c, d]),
        })
    }
}

/// What goes before a message, whose length has been checked against the limit.
#[inline]
pub fn prefix(length: usize) -> [u8; PREFIX] {
    (length as u32).to_be_bytes()
}

/// Splits a message's length off the front of `body`.
#[inline(always)]
pub fn split_prefix(body: &[u8], limit: usize) -> Result<(usize, &[u8])> {
    let Some((&prefix, rest)) = body.split_first_chunk() else {
        return Err(Error::protocol("a frame is cut off in a message's length"));
    };
    match u32::from_be_bytes(prefix) as usize {
        length if length <= limit => Ok((length, rest)),
        length => Err(Error::protocol(format!(
            "the peer began a message of {length} bytes, but the limit is {limit}"
        ))),
    }
}
