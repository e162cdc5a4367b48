//! A listener as a source.

use std::os::fd::{AsFd, BorrowedFd};

use super::worker::guarded;
use super::{Next, Registry, Source, Turn};
use crate::{ConnectRequest, Listener, Result};

pub(super) struct Acceptor<F> {
    pub listener: Listener,
    pub on_request: F,
}

impl<F> Source for Acceptor<F>
where
    F: FnMut(ConnectRequest, &Registry) -> Result<()> + Send + 'static,
{
    fn as_fd(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.listener.as_fd())
    }

    fn turn(&mut self, turn: &Turn<'_>) -> Next {
        if turn.is_removed() || turn.is_shutting_down() {
            return Next::Close;
        }
        loop {
            let request = match self.listener.try_get_request() {
                Ok(Some(request)) => request,
                Ok(None) => return Next::Sleep,
                Err(error) => {
                    log::error!("{:?} has stopped: {error}", self.listener);
                    return Next::Close;
                }
            };
            let (peer, registry) = (request.peer_addr(), turn.handle().registry());
            if let Err(error) | Ok(Err(error)) = guarded(|| (self.on_request)(request, registry)) {
                log::warn!("cannot serve the client at {peer}: {error}");
            }
            if turn.spend() {
                return Next::Yield;
            }
        }
    }
}
