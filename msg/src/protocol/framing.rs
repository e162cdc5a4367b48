//! From messages to frames: packing small ones, and cutting large ones up.

use super::wire::{Header, PREFIX, prefix};
use super::{Link, Outgoing, Piece, Session};
use crate::{Error, Result};

/// The longest frame of packed messages.
const PACK: usize = 64 << 10;

impl<L: Link> Session<L> {
    #[inline]
    pub(super) fn pack(
        &mut self,
        message: &mut Outgoing<'_>,
        may_wait: impl Fn(&mut L) -> bool,
    ) -> Result<()> {
        let bytes = message.message.bytes;
        let fits =
            |session: &Self| session.frame.len() + PREFIX + bytes.len() <= session.frame_room;
        if !self.has_packed() || !fits(self) {
            if message.sent > 0 || bytes.len() > PACK / 4 {
                return self.push(message);
            }
            if self.has_packed() {
                let batch = (self.batch + self.frame.len()).min(PACK);
                self.demand.need((2 * batch).min(PACK));
                self.emit(Piece::EMPTY, false)?;
                self.batch = batch;
            }
            self.open_frame(PACK)?;
        }
        if !fits(self) || !may_wait(&mut self.link) {
            return self.push(message);
        }
        self.frame.extend_from_slice(&prefix(bytes.len()));
        self.frame.extend_from_slice(bytes);
        Ok(())
    }

    /// Sends frames until `message` has gone. The first takes along what was fed, if it all fits.
    #[inline]
    pub(super) fn push(&mut self, message: &mut Outgoing<'_>) -> Result<()> {
        let Piece { bytes, owner } = message.message;
        if self.has_packed() && self.frame.len() + PREFIX + bytes.len() > self.frame_room {
            self.emit(Piece::EMPTY, false)?;
        }
        self.demand.need(Header::SIZE + PREFIX + bytes.len());
        loop {
            let (rest, packed) = (&bytes[message.sent..], self.frame.len());
            let lead = if message.sent == 0 { PREFIX } else { 0 };
            if !self.has_packed() {
                self.open_frame(packed + lead + rest.len())?;
            }
            self.frame.extend_from_slice(&prefix(bytes.len())[..lead]);
            let taken = rest.len().min(self.frame_room - self.frame.len());
            let more = taken < rest.len();
            let bytes = &rest[..taken];
            (self.emit(Piece { bytes, owner }, more))
                .inspect_err(|_| self.frame.truncate(packed))?;
            message.sent += taken;
            if !more {
                return Ok(());
            }
        }
    }

    /// Makes sure of a credit and of memory for a frame of up to `length` bytes.
    #[inline]
    pub(super) fn open_frame(&mut self, length: usize) -> Result<()> {
        self.check_unbroken()?;
        let Some(room) = self.credits.room() else {
            return Err(Error::WouldBlock);
        };
        let reserved = self.link.reserve(length.min(room));
        self.frame_room = self.note(reserved)?;
        Ok(())
    }
}
