//! The listener as a source, and the count of its clients.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rdma_cm::dispatcher::{Next, Source, Turn};

use super::Handler;
use super::served::{Factory, Served};
use crate::{Error, Listener};

#[derive(Debug, Default)]
pub(super) struct Status {
    connections: AtomicUsize,
    pub failure: OnceLock<Error>,
}

impl Status {
    pub fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }
}

/// One client's place under the limit.
pub(super) struct Seat(Arc<Status>);

impl Seat {
    fn take(status: &Arc<Status>) -> Self {
        status.connections.fetch_add(1, Relaxed);
        Self(status.clone())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

pub(super) struct Gate<H> {
    listener: Listener,
    factory: Factory<H>,
    status: Arc<Status>,
}

impl<H> Gate<H> {
    pub fn new(listener: Listener, factory: Factory<H>, status: Arc<Status>) -> Self {
        Self {
            listener,
            factory,
            status,
        }
    }
}

impl<H: Handler> Source for Gate<H> {
    fn as_fd(&self) -> rdma_cm::Result<BorrowedFd<'_>> {
        Ok(self.listener.as_fd())
    }

    fn turn(&mut self, turn: &Turn<'_>) -> Next {
        while !turn.is_shutting_down() {
            match self.listener.try_accept_beside(self.status.connections()) {
                Ok(Some(connection)) => {
                    let (client, seat) = (connection.peer_addr(), Seat::take(&self.status));
                    let (factory, config) = (self.factory.clone(), self.listener.config());
                    let served = Served::new(connection, config, factory, seat);
                    if let Err(error) = turn.handle().registry().add_source(served) {
                        log::warn!("cannot serve {client}: {error}");
                    }
                }
                Ok(None) => {}
                Err(Error::WouldBlock) => return Next::Sleep,
                Err(error) => {
                    log::error!("{} has stopped: {error}", self.listener.local_addr());
                    self.status.failure.get_or_init(|| error);
                    break;
                }
            }
            if turn.spend() {
                return Next::Yield;
            }
        }
        Next::Close
    }
}
