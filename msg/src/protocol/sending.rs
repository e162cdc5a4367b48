//! The sending calls: each takes a message whole or not at all, and keeps them in order.

use bytes::Bytes;

use super::session::Finish;
use super::wire::{Grant, Header, PREFIX, Wish, prefix};
use super::{Link, Outgoing, Piece, Session};
use crate::{Error, Result};

impl<L: Link> Session<L> {
    /// Sends as much of `message` as can go. After `WouldBlock`, call this again or `withdraw`.
    #[inline(always)]
    pub fn send(&mut self, message: &mut Outgoing<'_>) -> Result<()> {
        match self.send_short(message.message.bytes) {
            true => Ok(()),
            false => self.send_any(message),
        }
    }

    /// The usual case: a message that fits any receive, with nothing in its way. Whatever the
    /// message itself does not need comes after the post, while the peer is at work.
    #[inline(always)]
    fn send_short(&mut self, bytes: &[u8]) -> bool {
        let length = Header::SIZE + PREFIX + bytes.len();
        let is_clear = length <= Grant::BASE.size()
            && bytes.len() <= self.max_message_size
            && self.broken.is_none()
            && self.finish == Finish::No
            && !self.mid_message
            && !self.has_packed()
            && !self.window.is_low()
            && (self.peer_wish == Wish::BASE || !self.window.is_used())
            && self.credits.room().is_some()
            && self.link.needs_no_reserve(length);
        if !is_clear {
            return false;
        }
        let (header, frame) = (self.header(false), &mut self.short_frame[..length]);
        frame[..Header::SIZE].copy_from_slice(&header.encode());
        frame[Header::SIZE..][..PREFIX].copy_from_slice(&prefix(bytes.len()));
        frame[Header::SIZE + PREFIX..].copy_from_slice(bytes);
        if let Err(error) = self.link.send_short(frame) {
            self.note_failure(&error);
            return false;
        }
        self.count_frame(header, true);
        self.count_sent(bytes.len());
        if self.window.is_used() {
            // The next frame grants these. A failure is kept for the next send.
            let _ = self.refill();
        }
        true
    }

    #[inline(never)]
    fn send_any(&mut self, message: &mut Outgoing<'_>) -> Result<()> {
        self.submit(message, Self::push)
    }

    /// As `send`, but a small message may wait for others to share its frame.
    #[inline]
    pub fn feed(&mut self, message: &mut Outgoing<'_>) -> Result<()> {
        self.submit(message, |session, message| session.pack(message, |_| true))
    }

    /// As `feed`, but the message waits only if a flush is sure to get it out, whenever that comes.
    #[inline]
    pub fn gather(&mut self, message: &mut Outgoing<'_>) -> Result<()> {
        self.submit(message, |session, message| {
            session.pack(message, L::has_room)
        })
    }

    /// How long a message of up to `length` bytes can be, if it is to go in one frame now.
    pub fn open_for(&mut self, length: usize) -> Result<usize> {
        const OVERHEAD: usize = Header::SIZE + PREFIX;
        let wanted = OVERHEAD + length.min(self.max_message_size.max(1));
        if wanted <= Grant::BASE.size()
            || (self.has_packed() && self.frame.len() + wanted - Header::SIZE <= self.frame_room)
        {
            return Ok(wanted - OVERHEAD);
        }
        self.withdraw_unowned();
        self.with_fresh_credits(|session| {
            session.flush()?;
            session.demand.need(wanted);
            session.open_frame(wanted)
        })?;
        Ok(self.frame_room.min(wanted) - OVERHEAD)
    }

    /// Gives up on `message`. The peer will drop what it has of it.
    #[cold]
    pub fn withdraw(&mut self, message: &Outgoing<'_>) {
        if message.sent > 0 {
            self.withdraw_unowned();
        }
    }

    /// Between two messages: withdraws a part whose rest nobody has. A caller that was leaked in
    /// the middle of a message, as a future can be, has not done that itself.
    #[inline]
    fn withdraw_unowned(&mut self) {
        if self.mid_message && self.unfinished.is_none() {
            (self.mid_message, self.withdraw_due) = (false, true);
            self.send_notices();
        }
    }

    /// Makes a `send` or `feed` all or nothing, by keeping the rest of a message that has begun.
    #[inline]
    pub fn adopt(&mut self, message: &Outgoing<'_>, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(Error::WouldBlock) if message.sent > 0 => {
                let Piece { bytes, owner } = message.message;
                let owned = owner.map_or_else(|| Bytes::copy_from_slice(bytes), Bytes::clone);
                self.unfinished = Some((owned, message.sent));
                self.count_sent(bytes.len());
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Succeeds once every message has been handed to the link.
    pub fn try_flush(&mut self) -> Result<()> {
        self.with_fresh_credits(Self::flush)
    }

    /// Succeeds once the link has been handed the end, too.
    pub fn try_finish(&mut self) -> Result<()> {
        self.withdraw_unowned();
        if self.finish == Finish::No {
            self.finish = Finish::Due;
        }
        self.with_fresh_credits(|session| {
            session.flush()?;
            session.send_notices();
            match session.finish {
                Finish::Told => Ok(()),
                _ => session.check_unbroken().and(Err(Error::WouldBlock)),
            }
        })
    }

    #[inline]
    fn submit(
        &mut self,
        message: &mut Outgoing<'_>,
        step: impl Fn(&mut Self, &mut Outgoing<'_>) -> Result<()>,
    ) -> Result<()> {
        let (size, limit) = (message.message.bytes.len(), self.max_message_size);
        if size > limit {
            return Err(Error::TooLarge { size, limit });
        }
        self.check_unbroken()?;
        if self.finish != Finish::No {
            return Err(Error::Finished);
        }
        if message.sent == 0 {
            self.withdraw_unowned();
        }
        self.with_fresh_credits(|session| {
            session.push_unfinished()?;
            step(session, message)
        })?;
        self.count_sent(size);
        Ok(())
    }

    #[inline]
    fn count_sent(&mut self, size: usize) {
        self.stats.messages_sent += 1;
        self.stats.bytes_sent += size as u64;
    }

    /// A sender reads the peer's frames only when it cannot go on.
    #[inline]
    fn with_fresh_credits(&mut self, mut step: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        match step(self) {
            Err(Error::WouldBlock) => {}
            outcome => return outcome,
        }
        // Even if grants are waiting: in a shallow window they are a frame for every few messages.
        if self.is_short_of_credits() {
            self.demand.stalled();
        }
        while self.read_frame() {}
        self.send_notices();
        // Last, so that the link knows what the step is waiting for.
        let outcome = step(self);
        if let Err(Error::WouldBlock) = outcome {
            self.check_unbroken()?;
            if self.is_short_of_credits() && !std::mem::replace(&mut self.stalled, true) {
                self.stats.credit_stalls += 1;
                self.demand.stalled();
            }
        }
        outcome
    }

    /// A server that waits for the client's first frame is not.
    fn is_short_of_credits(&self) -> bool {
        self.credits.room().is_none() && self.last_with_body > 0
    }

    /// For a caller that is about to wait. A failure is kept for the next send.
    pub fn send_all_due(&mut self) {
        self.send_notices();
        let _ = self.flush();
    }

    #[inline]
    fn flush(&mut self) -> Result<()> {
        self.batch = 0;
        self.push_unfinished()?;
        match self.has_packed() {
            true => self.emit(Piece::EMPTY, false),
            false => Ok(()),
        }
    }

    #[inline]
    pub fn has_packed(&self) -> bool {
        self.frame.len() > Header::SIZE
    }

    #[inline(always)]
    pub(super) fn push_unfinished(&mut self) -> Result<()> {
        match self.unfinished {
            None => Ok(()),
            Some(_) => self.resume(),
        }
    }

    #[inline(never)]
    fn resume(&mut self) -> Result<()> {
        let Some((bytes, sent)) = self.unfinished.take() else {
            return Ok(());
        };
        let mut message = Outgoing {
            sent,
            ..(&bytes).into()
        };
        let outcome = self.push(&mut message);
        let sent = message.sent;
        self.unfinished = outcome.is_err().then_some((bytes, sent));
        outcome
    }
}
