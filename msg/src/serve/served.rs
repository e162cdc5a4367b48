//! One client's turns.

use std::mem;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rdma_cm::dispatcher::{Exit, Next, Source, Turn};

use super::client::Output;
use super::gate::Seat;
use super::mailbox::Ending;
use super::{Client, Handler};
use crate::{Config, Connection, Error, Interest, Result};

pub(super) type Factory<H> = Arc<dyn Fn(&mut Client) -> H + Send + Sync>;

pub(super) struct Served<H> {
    client: Client,
    factory: Factory<H>,
    /// Made in the first turn, so that a slow or panicking factory does not stop the listener.
    handler: Option<H>,
    peer_finished: bool,
    told_of_shutdown: bool,
    /// Once this is set, the connection is on its way out.
    outcome: Option<Result<()>>,
    seat: Option<Seat>,
}

/// What one step came to.
enum Step {
    Worked,
    /// There is nothing to do until news of this kind.
    Waits(Interest),
    Closed,
}

impl<H: Handler> Served<H> {
    pub fn new(connection: Connection, config: &Config, factory: Factory<H>, seat: Seat) -> Self {
        Self {
            client: Client::new(connection, config),
            factory,
            handler: None,
            peer_finished: false,
            told_of_shutdown: false,
            outcome: None,
            seat: Some(seat),
        }
    }

    fn serve(&mut self, turn: &Turn<'_>) -> Result<Next> {
        for number in 0.. {
            // A turn usually brings one message. So after the first, the re-poll that has to come
            // before a sleep is the only empty poll.
            let polls = number != 1 || turn.is_shutting_down();
            match self.step(polls, turn)? {
                Step::Worked => {}
                Step::Closed => return Ok(Next::Close),
                Step::Waits(Interest::RECV)
                    if turn.keeps_polling(self.client.connection.endpoint().device()) =>
                {
                    break;
                }
                Step::Waits(interest) if self.may_sleep(interest)? => return Ok(Next::Sleep),
                Step::Waits(_) => {}
            }
            if turn.spend() {
                break;
            }
        }
        // The next turn deals with whatever kept this from succeeding.
        let _ = self.client.connection.try_flush();
        Ok(Next::Yield)
    }

    fn step(&mut self, polls: bool, turn: &Turn<'_>) -> Result<Step> {
        let client = &mut self.client;
        let handler = self.handler.get_or_insert_with(|| {
            client.mailbox.waker.get_or_init(|| turn.handle().clone());
            (self.factory)(client)
        });
        let output = client.push();
        if client.ending == Ending::Abort {
            return Err(rdma_cm::Error::Closed.into());
        }
        if output == Output::Stalled {
            return Ok(Step::Waits(Interest::SEND));
        }
        if client.is_ready_to_close() {
            return match client.connection.try_close() {
                Err(Error::WouldBlock) => Ok(Step::Waits(Interest::SEND)),
                closed => closed.map(|()| Step::Closed),
            };
        }
        let mut interest = Interest::NONE;
        if client.takes_messages() {
            match (polls && !self.peer_finished).then(|| client.connection.try_recv()) {
                Some(Ok(Some(message))) => return worked(handler.on_message(message, client)),
                Some(Ok(None)) => {
                    self.peer_finished = true;
                    return worked(handler.on_finish(client));
                }
                None | Some(Err(Error::WouldBlock)) => interest = Interest::RECV,
                Some(Err(error)) => return Err(error),
            }
            if turn.is_shutting_down() && !mem::replace(&mut self.told_of_shutdown, true) {
                return worked(handler.on_shutdown(client));
            }
        }
        // Sealing may just have found more to send.
        Ok(match output == Output::Moving || client.has_queued() {
            true => Step::Worked,
            false => Step::Waits(interest),
        })
    }

    fn may_sleep(&mut self, interest: Interest) -> Result<bool> {
        let client = &mut self.client;
        let error = match client.connection.prepare_to_wait_for(interest) {
            Err(error) => error,
            prepared => return prepared,
        };
        if !client.connection.has_ended() {
            return Err(error);
        }
        match interest {
            // The last try at sending or closing says best what the end means for it.
            Interest::SEND => Ok(false),
            // Messages that had arrived are still handled, once deferred replies allow it.
            Interest::NONE if client.ending == Ending::No => Ok(true),
            _ => Err(error),
        }
    }
}

fn worked(outcome: Result<()>) -> Result<Step> {
    outcome.map(|()| Step::Worked)
}

impl<H: Handler> Source for Served<H> {
    fn as_fd(&self) -> rdma_cm::Result<BorrowedFd<'_>> {
        self.client.connection.endpoint().as_fd()
    }

    fn turn(&mut self, turn: &Turn<'_>) -> Next {
        if self.outcome.is_none() {
            self.outcome = match self.serve(turn) {
                Ok(Next::Close) => Some(self.client.failure.take().map_or(Ok(()), Err)),
                Ok(next) => return next,
                Err(error) => {
                    self.client.fail(error.clone());
                    Some(Err(error))
                }
            };
        }
        match self.client.connection.try_leave() {
            true => Next::Close,
            false => Next::Sleep,
        }
    }

    fn close(&mut self, exit: Exit) {
        let outcome = self.outcome.take().unwrap_or(match exit {
            Exit::Aborted(error) => Err(error.into()),
            _ => Ok(()),
        });
        self.client.connection.abort();
        self.client
            .fail(outcome.clone().err().unwrap_or(Error::Finished));
        self.seat = None;
        if let Err(error) = &outcome {
            // The server's own trouble, such as running out of descriptors, is not routine.
            let level = match error {
                Error::Transport(rdma_cm::Error::Os { .. }) => log::Level::Warn,
                _ => log::Level::Debug,
            };
            log::log!(
                level,
                "the connection with {} ended: {error}",
                self.client.peer_addr()
            );
        }
        if let Some(handler) = &mut self.handler {
            handler.on_close(outcome);
        }
    }
}
