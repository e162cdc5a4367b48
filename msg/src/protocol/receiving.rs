//! Reading the peer's frames.

use bytes::Bytes;

use super::session::Finish;
use super::wire::{Header, PREFIX};
use super::{Link, Session};
use crate::{Error, Result};

/// One `try_recv` reads at most this many frames, so that no peer can keep it from returning.
const FRAMES_PER_CALL: usize = 64;
/// And it stops once a message has grown by this much, since copying takes time too.
const BYTES_PER_CALL: usize = 4 << 20;

impl<L: Link> Session<L> {
    /// The next message, or `None` after the peer's last.
    #[inline(always)]
    pub fn try_recv(&mut self) -> Result<Option<Bytes>> {
        if self.is_between_messages() {
            match self.link.receive() {
                Ok(None) => {}
                Ok(Some(frame)) => match self.take_small(frame) {
                    Some(message) => return Ok(Some(message)),
                    None => self.read_on(0),
                },
                Err(error) => self.end_after_reading(error),
            }
        } else if !self.has_input() {
            self.read_until_input();
        }
        match self.inbox.pop() {
            Some(message) => {
                self.count_received(&message);
                if self.window.is_holding() {
                    self.send_notices();
                }
                Ok(Some(message))
            }
            None => self.without_message(),
        }
    }

    /// Whether the next frame's message can go straight to the caller.
    #[inline(always)]
    fn is_between_messages(&self) -> bool {
        self.inbox.cost() == 0
            && !self.inbox.is_mid_message()
            && !self.has_peer_finished()
            && !self.discarding
            && self.ended.is_none()
            && self.unfinished.is_none()
    }

    /// Reads a frame between two messages. The usual one holds one small message, which is returned
    /// and need not pass through the inbox.
    #[inline(always)]
    pub fn take_small(&mut self, frame: L::Frame) -> Option<Bytes> {
        let body = frame
            .get(Header::SIZE..)
            .filter(|_| Header::is_plain(&frame));
        let Some(bytes) = body.and_then(|body| self.inbox.one_small_message(body)) else {
            if self.take_frame(frame) {
                self.send_notices();
            }
            return None;
        };
        if let Err(error) = self.read_header(&frame) {
            self.end(error);
            return None;
        }
        let message = self.inbox.copy_small(bytes);
        self.link.recycle(frame);
        self.count_received(&message);
        self.send_notices();
        Some(message)
    }

    #[inline(always)]
    fn count_received(&mut self, message: &Bytes) {
        self.stats.messages_received += 1;
        self.stats.bytes_received += message.len() as u64;
    }

    #[inline(never)]
    fn without_message(&mut self) -> Result<Option<Bytes>> {
        self.send_all_due();
        if !self.has_peer_finished() {
            return Err(self.ended().unwrap_or(Error::WouldBlock));
        }
        self.peer_finish = Finish::Told;
        Ok(None)
    }

    /// Reads no further than `try_recv` needs, so that a slow reader slows the peer.
    #[inline]
    pub fn read_until_input(&mut self) {
        self.read_on(self.inbox.partial_length());
    }

    /// `before` is how much of an unfinished message there was when the call began.
    #[inline(never)]
    fn read_on(&mut self, before: usize) {
        let enough = before.saturating_add(BYTES_PER_CALL);
        for _ in 0..FRAMES_PER_CALL {
            if self.has_input() || self.inbox.partial_length() >= enough || !self.read_frame() {
                break;
            }
            if self.unfinished.is_some() {
                // A failure is kept for the next send.
                let _ = self.push_unfinished();
            }
            self.send_notices();
        }
    }

    /// Whether this side spoke last and has nothing left to do, so that a receive may as well
    /// begin by waiting.
    #[inline(always)]
    pub fn awaits_reply(&mut self) -> bool {
        !self.unacknowledged
            && self.is_between_messages()
            && !self.has_packed()
            && self.broken.is_none()
            && !self.has_notice()
    }

    /// Why nothing more will arrive, if that is so.
    #[inline]
    pub fn ended(&self) -> Option<Error> {
        Some(match self.ended.as_ref()? {
            Error::PeerLeft if self.peer_finish == Finish::No => Error::CutOff,
            cause => cause.clone(),
        })
    }

    #[inline]
    pub fn has_peer_finished(&self) -> bool {
        self.peer_finish != Finish::No
    }

    /// Whether `try_recv` has a message, or the news that the peer has finished.
    #[inline]
    pub fn has_input(&self) -> bool {
        self.inbox.cost() > 0 || self.peer_finish == Finish::Due
    }

    /// From now on a long message converts to a `Vec` without a copy.
    pub fn expect_vecs(&mut self) {
        self.inbox.as_vecs = true;
    }

    /// Drops present and future messages, so that the peer is never held up.
    pub fn discard_input(&mut self) {
        self.discarding = true;
        self.inbox.discard_messages();
        self.send_notices();
    }

    /// Reads one frame, and says whether there was one.
    #[inline(never)]
    pub(super) fn read_frame(&mut self) -> bool {
        if self.ended.is_some() {
            return false;
        }
        match self.link.receive() {
            Ok(frame) => frame.is_some_and(|frame| self.take_frame(frame)),
            Err(error) => {
                self.end_after_reading(error);
                false
            }
        }
    }

    #[cold]
    fn end_after_reading(&mut self, error: Error) {
        self.end(match (&error, &self.broken) {
            // That is how the link reports our own abort, after a post has failed.
            (Error::Transport(rdma_cm::Error::Closed), Some(failure)) => failure.clone(),
            _ => error,
        });
    }

    /// False if the frame has ended the connection.
    #[inline(never)]
    fn take_frame(&mut self, frame: L::Frame) -> bool {
        let outcome = self.digest(frame);
        if self.discarding {
            self.inbox.discard_messages();
        }
        outcome.map_err(|error| self.end(error)).is_ok()
    }

    /// Takes in what any frame says about credits and progress.
    #[inline(always)]
    fn read_header(&mut self, frame: &[u8]) -> Result<Header> {
        let header = Header::parse(frame)?;
        let has_body = frame.len() > Header::SIZE;
        self.window.consume(has_body)?;
        self.credits.add(header.grant, header.hold)?;
        self.note_seen(header.seen)?;
        self.peer_wish = header.wish;
        self.stats.frames_received += 1;
        self.unacknowledged |= has_body;
        self.demand.streams &= !has_body;
        Ok(header)
    }

    fn digest(&mut self, frame: L::Frame) -> Result<()> {
        let header = self.read_header(&frame)?;
        if frame.len() > Header::SIZE && self.peer_finish != Finish::No {
            return Err(Error::protocol("the peer sent a message after finishing"));
        }
        if header.withdraw {
            self.inbox.discard_partial();
        }
        self.take_body(frame)?;
        match (self.inbox.is_mid_message(), header.more && !header.finish) {
            (true, false) => return Err(Error::protocol("a frame is cut off in a message")),
            (false, true) => return Err(Error::protocol("a frame promises more of no message")),
            _ => {}
        }
        if header.finish && self.peer_finish == Finish::No {
            (self.peer_finish, self.acknowledge) = (Finish::Due, true);
        }
        Ok(())
    }

    #[inline(always)]
    fn take_body(&mut self, mut frame: L::Frame) -> Result<()> {
        if self.inbox.is_one_long_message(&frame[Header::SIZE..]) {
            match self.link.lend(frame) {
                Ok(whole) => {
                    self.inbox.push(whole.slice(Header::SIZE + PREFIX..));
                    return Ok(());
                }
                Err(kept) => frame = kept,
            }
        }
        self.inbox.unpack(&frame[Header::SIZE..])?;
        self.link.recycle(frame);
        Ok(())
    }

    #[inline(always)]
    fn note_seen(&mut self, seen: u32) -> Result<()> {
        self.seen_by_peer += u64::from(seen.wrapping_sub(self.seen_by_peer as u32));
        // A frame whose post failed may have reached the device's ring, and so the peer.
        let unsure = u64::from(self.broken.is_some());
        match self.seen_by_peer <= self.stats.frames_sent + unsure {
            true => Ok(()),
            false => Err(Error::protocol(
                "the peer claims to have read frames that were never sent",
            )),
        }
    }
}
