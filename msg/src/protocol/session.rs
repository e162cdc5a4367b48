//! One side of a connection: its state, and the frames that it emits.

use bytes::Bytes;

use super::credits::{Credits, FEWEST, Window};
use super::inbox::Inbox;
use super::sizing::{Demand, window_for};
use super::wire::{Grant, Header, Hello, Wish};
use super::{Link, Piece, Stats};
use crate::{Error, Result};

/// How far one direction has come to its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Finish {
    No,
    /// The peer, or the user, has yet to be told.
    Due,
    Told,
}

/// No call blocks. One that cannot go on returns [`Error::WouldBlock`], and is worth repeating
/// once the link has news.
pub struct Session<L> {
    pub link: L,
    pub stats: Stats,
    /// The [cost](Inbox::cost) of waiting messages at which the peer is told to hold.
    pub backlog: usize,
    /// Nobody will receive, so messages are dropped as they come.
    pub(super) discarding: bool,
    pub(super) max_message_size: usize,

    pub(super) credits: Credits,
    pub(super) demand: Demand,
    /// The next frame: room for the header, then the messages that have been fed.
    pub(super) frame: Vec<u8>,
    /// How long `frame` may get, once it has a body.
    pub(super) frame_room: usize,
    /// Where a frame of one short message is put together.
    pub(super) short_frame: [u8; Grant::BASE.size()],
    /// What has been packed into full frames since the last flush.
    pub(super) batch: usize,
    /// A message that `try_send` accepted, and how much of it has gone.
    pub(super) unfinished: Option<(Bytes, usize)>,
    pub(super) mid_message: bool,
    pub(super) withdraw_due: bool,
    pub(super) stalled: bool,
    pub(super) finish: Finish,
    /// Credits to spend on empty frames, so that the peer can post smaller receives.
    pub(super) to_burn: u8,
    /// How many frames had gone after the last with a body, and how many the peer has read.
    pub(super) last_with_body: u64,
    pub(super) seen_by_peer: u64,
    /// Why nothing more can be sent.
    pub(super) broken: Option<Error>,

    pub(super) window: Window,
    pub(super) peer_wish: Wish,
    pub(super) inbox: Inbox,
    pub(super) peer_finish: Finish,
    /// A body has arrived since our last frame.
    pub(super) unacknowledged: bool,
    pub(super) acknowledge: bool,
    /// Why nothing more will arrive.
    pub(super) ended: Option<Error>,
    pub(super) closed: bool,
}

impl<L: Link> Session<L> {
    /// The receives that `ours` grants have been posted.
    pub fn new(link: L, ours: Hello, theirs: Hello, backlog: usize) -> Self {
        let max_message_size = ours.max_message_size.min(theirs.max_message_size) as usize;
        let mut credits = Credits::default();
        (credits.add(theirs.grant, false)).expect("one grant is within the limit");
        Self {
            link,
            stats: Stats::default(),
            backlog,
            discarding: false,
            max_message_size,
            credits,
            demand: Demand::NONE,
            frame: vec![0; Header::SIZE],
            frame_room: 0,
            short_frame: [0; Grant::BASE.size()],
            batch: 0,
            unfinished: None,
            mid_message: false,
            withdraw_due: false,
            stalled: false,
            finish: Finish::No,
            to_burn: 0,
            last_with_body: 0,
            seen_by_peer: 0,
            broken: None,
            window: Window::new(ours.grant.count),
            peer_wish: Wish::BASE,
            inbox: Inbox::new(max_message_size),
            peer_finish: Finish::No,
            unacknowledged: false,
            acknowledge: false,
            ended: None,
            closed: false,
        }
    }

    pub fn max_message_size(&self) -> usize {
        self.max_message_size
    }

    /// Reads the frames that have arrived, and sends all that can go.
    pub fn advance(&mut self) {
        // Without a grant in between, there are only so many.
        while self.read_frame() {}
        self.send_all_due();
    }

    /// Sends `frame` and `tail`. `more` says that they end in the middle of a message.
    #[inline(never)]
    pub(super) fn emit(&mut self, tail: Piece<'_>, more: bool) -> Result<()> {
        self.check_unbroken()?;
        self.refill()?;
        let header = self.header(more);
        if !self.credits.allows(header.grant) {
            return Err(Error::WouldBlock);
        }
        self.frame[..Header::SIZE].copy_from_slice(&header.encode());
        let sent = self.link.send(&mut self.frame, tail);
        self.note(sent)?;
        self.count_frame(header, self.has_packed() || !tail.bytes.is_empty());
        self.frame.truncate(Header::SIZE);
        Ok(())
    }

    /// What the next frame has to say.
    #[inline(always)]
    pub(super) fn header(&self, more: bool) -> Header {
        Header {
            more,
            withdraw: self.withdraw_due,
            finish: self.finish != Finish::No && !more,
            hold: self.should_hold(),
            wish: self.demand.wish(),
            grant: self.window.untold(),
            seen: self.stats.frames_received as u32,
        }
    }

    /// A frame has gone.
    #[inline(always)]
    pub(super) fn count_frame(&mut self, header: Header, has_body: bool) {
        let order = self.credits.spend();
        self.window.told(header.hold);
        self.stats.frames_sent += 1;
        self.to_burn = self.to_burn.saturating_sub(1);
        if has_body {
            self.demand.count_frame(order);
            (self.last_with_body, self.stalled) = (self.stats.frames_sent, false);
            self.to_burn = 0;
        }
        if header.finish {
            self.finish = Finish::Told;
        }
        (self.mid_message, self.withdraw_due) = (header.more, false);
        (self.unacknowledged, self.acknowledge) = (false, false);
    }

    /// Sends a frame if the peer needs to hear something that cannot wait for a message.
    #[inline(always)]
    pub(super) fn send_notices(&mut self) {
        while self.has_notice() && self.emit_notice() {}
    }

    #[cold]
    fn emit_notice(&mut self) -> bool {
        self.emit(Piece::EMPTY, self.mid_message).is_ok()
    }

    #[inline(always)]
    pub(super) fn has_notice(&mut self) -> bool {
        (self.window.is_low() && self.has_grant())
            || (self.window.is_holding() && !self.should_hold())
            || (self.finish == Finish::Due && !self.mid_message)
            || self.withdraw_due
            || self.acknowledge
            || (self.to_burn > 0 && self.credits.has_spare())
    }

    #[cold]
    fn has_grant(&mut self) -> bool {
        self.refill().is_ok() && self.window.untold().count > 0
    }

    /// Posts receives in place of those that have been used.
    #[inline(never)]
    pub(super) fn refill(&mut self) -> Result<()> {
        let Some(posted) = self.window.to_refill(self.peer_wish == Wish::BASE) else {
            return Ok(());
        };
        let mut wanted = match self.peer_wish {
            Wish::BASE => Grant::BASE,
            wish => window_for(wish, self.link.allowance()),
        };
        wanted.count = wanted.count.saturating_sub(posted);
        let grant = match wanted.count {
            0 => Ok(Grant::NONE),
            _ => (self.link).post_receives(wanted, FEWEST.saturating_sub(posted)),
        };
        let grant = self.note(grant)?;
        self.window.refilled(grant);
        Ok(())
    }

    /// Once holding, it waits until half of the backlog has gone, to save frames.
    #[inline]
    fn should_hold(&self) -> bool {
        self.inbox.cost() > self.backlog >> u8::from(self.window.is_holding())
    }

    #[inline]
    pub(super) fn check_unbroken(&self) -> Result<()> {
        self.broken.clone().map_or(Ok(()), Err)
    }

    /// Remembers a failure of the link. Frames that had arrived before it are still to be read.
    #[inline(always)]
    pub(super) fn note<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.note_failure(error))
    }

    #[cold]
    pub(super) fn note_failure(&mut self, error: &Error) {
        if !matches!(error, Error::WouldBlock) && self.broken.is_none() {
            self.broken = Some(error.clone());
            self.link.abort();
        }
    }

    /// The size of the receives that the peer keeps for us beyond the base, or 0 once resting.
    #[inline]
    pub fn wished_size(&self) -> usize {
        match self.demand.peak() {
            Wish::BASE => 0,
            wish => 1 << wish.order,
        }
    }

    /// A number that changes when a part of a message goes.
    pub fn sending_mark(&self) -> u64 {
        self.last_with_body
    }

    /// After a quiet time: hands the peer's larger receives back. They can only be used up.
    pub fn rest(&mut self) {
        if self.mid_message || self.has_packed() {
            return;
        }
        self.frame.shrink_to(Grant::BASE.size());
        if self.wished_size() > 0 {
            self.demand = Demand::NONE;
            self.to_burn = self.credits.count();
            self.send_notices();
        }
    }
}
