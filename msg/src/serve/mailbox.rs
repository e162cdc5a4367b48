//! What other threads leave for a connection.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};

use rdma_cm::dispatcher;

use crate::connection::lock;
use crate::{Bytes, Error, Result};

/// What a waiting message costs beyond its length, so that empty ones count too.
const OVERHEAD: usize = size_of::<Bytes>();

/// How a connection is to end. A later kind overrides an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    #[default]
    No,
    Close,
    Abort,
}

#[derive(Debug, Default)]
pub(super) struct Mail {
    messages: VecDeque<Bytes>,
    cost: usize,
    /// How many `Deferred` have been dropped since the last collection.
    pub answered: usize,
    pub ending: Ending,
    /// Why no more is accepted.
    refusal: Option<Error>,
}

#[derive(Debug)]
pub(super) struct Mailbox {
    pub peer: SocketAddr,
    /// Set in the first turn, before anyone else can have the mailbox.
    pub waker: OnceLock<dispatcher::Handle>,
    max_message_size: usize,
    backlog: usize,
    mail: Mutex<Mail>,
    /// Spares a turn the lock. It changes only under the lock, and a wake-up follows.
    changed: AtomicBool,
}

impl Mailbox {
    pub fn new(peer: SocketAddr, max_message_size: usize, backlog: usize) -> Self {
        Self {
            peer,
            waker: OnceLock::new(),
            max_message_size,
            backlog,
            mail: Mutex::default(),
            changed: AtomicBool::new(false),
        }
    }

    pub fn check_size(&self, size: usize) -> Result<()> {
        let limit = self.max_message_size;
        match size <= limit {
            true => Ok(()),
            false => Err(Error::TooLarge { size, limit }),
        }
    }

    /// A message that the client asked for is never refused for want of room.
    pub fn post(&self, message: Bytes, asked_for: bool) -> Result<()> {
        self.check_size(message.len())?;
        let mut mail = self.lock();
        mail.refusal.clone().map_or(Ok(()), Err)?;
        if !asked_for && mail.cost > self.backlog {
            return Err(Error::WouldBlock);
        }
        mail.cost += message.len() + OVERHEAD;
        mail.messages.push_back(message);
        // Behind other messages it needs no wake-up of its own.
        if mail.messages.len() == 1 {
            self.announce(mail);
        }
        Ok(())
    }

    pub fn change(&self, change: impl FnOnce(&mut Mail)) {
        let mut mail = self.lock();
        change(&mut mail);
        self.announce(mail);
    }

    /// Returns how many `Deferred` have been dropped, and the ending that was asked for. If
    /// `queue` is empty it gets the messages; if not they stay, and count against the bound.
    #[inline]
    pub fn collect(&self, queue: &mut VecDeque<Bytes>) -> (usize, Ending) {
        if !self.changed.load(Relaxed) {
            return (0, Ending::No);
        }
        let mut mail = self.lock();
        if queue.is_empty() {
            (*queue, mail.cost) = (std::mem::take(&mut mail.messages), 0);
        }
        self.changed.store(!mail.messages.is_empty(), Relaxed);
        (std::mem::take(&mut mail.answered), mail.ending)
    }

    /// Moves the messages to the end of `queue`, for a message that must not overtake them.
    #[inline]
    pub fn collect_messages(&self, queue: &mut VecDeque<Bytes>) {
        if self.changed.load(Relaxed) {
            let mut mail = self.lock();
            queue.append(&mut mail.messages);
            mail.cost = 0;
        }
    }

    /// Refuses further messages, and moves the last ones to the end of `queue`.
    pub fn seal(&self, refusal: Error, queue: &mut VecDeque<Bytes>) {
        let mut mail = self.lock();
        mail.refusal.get_or_insert(refusal);
        queue.append(&mut mail.messages);
    }

    pub fn is_sealed(&self) -> bool {
        self.lock().refusal.is_some()
    }

    fn announce(&self, mail: MutexGuard<'_, Mail>) {
        self.changed.store(true, Relaxed);
        drop(mail);
        if let Some(waker) = self.waker.get() {
            waker.wake();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Mail> {
        lock(&self.mail)
    }
}
