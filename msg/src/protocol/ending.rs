//! Aborting, closing and leaving.

use super::{Link, Session};
use crate::{Error, Result};

impl<L: Link> Session<L> {
    /// Ends it at once. Whole messages that have been read can still be received.
    #[cold]
    pub fn end(&mut self, cause: Error) {
        self.broken.get_or_insert_with(|| cause.clone());
        self.ended.get_or_insert(cause);
        self.inbox.discard_partial();
        self.link.abort();
    }

    /// Finishes, and ends the connection once the peer's device has everything.
    pub fn try_close(&mut self) -> Result<()> {
        if self.closed {
            return Ok(());
        }
        self.discard_input();
        self.advance();
        self.acknowledge |= self.unacknowledged;
        let confirmed = self.try_finish().and_then(|()| {
            let confirmed = self.link.confirm();
            self.note(confirmed)
        });
        if confirmed.is_err() {
            // A peer that has all our messages may leave before its device has answered. Its
            // last frames tell, so a failure waits for them.
            match self.ended.clone().ok_or(Error::WouldBlock)? {
                Error::PeerLeft if self.is_all_seen() => {}
                cause => return Err(cause),
            }
        }
        self.closed = true;
        self.end(Error::Transport(rdma_cm::Error::Closed));
        Ok(())
    }

    fn is_all_seen(&self) -> bool {
        !self.has_packed() && self.unfinished.is_none() && self.seen_by_peer >= self.last_with_body
    }

    /// Before a drop: sends what was fed, and tells the peer what has arrived.
    pub fn leave(&mut self) {
        self.acknowledge |= self.unacknowledged;
        self.send_all_due();
    }
}
