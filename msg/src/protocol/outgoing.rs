//! A message that is being sent.

use bytes::Bytes;

/// Some bytes of a message.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    /// What they are a part of, if a link may keep them instead of copying.
    pub owner: Option<&'a Bytes>,
}

impl Piece<'_> {
    pub const EMPTY: Self = Piece {
        bytes: &[],
        owner: None,
    };
}

/// A message on its way out, over as many calls as that takes.
pub struct Outgoing<'a> {
    pub(super) message: Piece<'a>,
    /// How much has gone. A first frame always takes some, or all.
    pub(super) sent: usize,
}

impl Outgoing<'_> {
    #[inline]
    pub fn length(&self) -> usize {
        self.message.bytes.len()
    }
}

impl<'a> From<&'a [u8]> for Outgoing<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        let message = Piece { bytes, owner: None };
        Self { message, sent: 0 }
    }
}

impl<'a> From<&'a Bytes> for Outgoing<'a> {
    #[inline]
    fn from(bytes: &'a Bytes) -> Self {
        let owner = Some(bytes);
        let message = Piece { bytes, owner };
        Self { message, sent: 0 }
    }
}
