//! What becomes of each completion on the receive queue.

use super::RecvQueue;
use crate::provider::{DATAGRAM_HEADER, Queue, Sender};
use crate::queue::completion::Taken;
use crate::queue::payload::same_domain;
use crate::queue::{Readiness, Sink};
use crate::{Buffer, Error, RecvCompletion, Result, Route, Status};

const FOUND: &str = "`poll` found a completion for it";

impl RecvQueue {
    #[inline(always)]
    pub fn poll(&mut self) -> Readiness {
        if !self.cq.fill(Queue::Recv, || !self.posted.is_empty()) {
            return self.cq.emptiness();
        }
        let next = self.cq.front();
        match next.status == Status::SUCCESS && self.posted.is_oldest(next.id) {
            true => Readiness::Ready,
            false => self.examine(),
        }
    }

    /// Looks at a completion that is not simply the oldest receive's success.
    #[cold]
    fn examine(&mut self) -> Readiness {
        let (id, status) = (self.cq.front().id, self.cq.front().status);
        let capacity = match &self.cq.connection.shared_queue {
            Some(shared) => shared.capacity_of(id),
            None => self
                .posted
                .oldest()
                .filter(|_| self.posted.is_oldest(id))
                .map(|first| {
                    let more = self.scattered.front().filter(|(owner, _)| *owner == id);
                    more.iter()
                        .flat_map(|(_, more)| more)
                        .chain([first])
                        .map(Buffer::capacity)
                        .sum()
                }),
        };
        let failure = match (status, capacity) {
            (Status::SUCCESS, Some(_)) => return Readiness::Ready,
            (Status::SUCCESS, None) => Some(Error::Device(
                "it completed a receive that was not due".into(),
            )),
            (Status::FLUSHED, _) => None,
            // Devices disagree on how to say it.
            (
                Status::LOCAL_LENGTH | Status::LOCAL_OPERATION | Status::REMOTE_INVALID_REQUEST,
                Some(capacity),
            ) => Some(Error::MessageTooLong { capacity }),
            (status, _) => Some(Error::Failed {
                operation: "receive",
                status,
            }),
        };
        if let Some(failure) = &failure {
            self.cq.connection.end(failure.clone());
        }
        self.return_shared_receives();
        self.cq.finish(failure);
        Readiness::Finished
    }

    /// Takes the completion that `poll` has just found.
    #[inline(always)]
    pub fn take(&mut self) -> RecvCompletion {
        let taken = match self.plain_depth > 0 {
            true => Taken {
                id: self.posted.head(),
                buffer: self.posted.take_oldest(),
                length: self.cq.front().length,
                more: None,
                datagram: false,
            },
            false => {
                // By way of a place of its own, so that the usual one can stay in registers.
                let mut taken = self.take_unusual();
                Taken {
                    more: taken.more.take(),
                    ..taken
                }
            }
        };
        let completion = RecvCompletion::new(taken, self.cq.front());
        self.cq.advance();
        self.cq.count(completion.length.into());
        completion
    }

    /// For a shared queue, a scattered receive or a datagram.
    #[cold]
    fn take_unusual(&mut self) -> Taken {
        let found = *self.cq.front();
        let (
            id,
            Sink {
                mut first,
                mut more,
            },
        ) = match &self.cq.connection.shared_queue {
            Some(shared) => shared.take(found.id).expect(FOUND),
            None => (self.posted.head(), self.pop_oldest().expect(FOUND)),
        };
        let mut length = found.length;
        if let Some(mut header) = self.headers.pop_front() {
            length = length.saturating_sub(DATAGRAM_HEADER as u32);
            header.filled(DATAGRAM_HEADER);
            first.set_sender(Sender {
                completion: found,
                header: std::array::from_fn(|index| header[index]),
            });
            self.spare_headers.push(header);
        }
        let mut left = found.bytes_placed(length).saturating_sub(first.capacity());
        more.iter_mut()
            .for_each(|buffer| left -= buffer.filled(left));
        Taken {
            id,
            buffer: first,
            length,
            more: Some(more).filter(|more| !more.is_empty()),
            datagram: self.cq.connection.datagram,
        }
    }

    pub(super) fn pop_oldest(&mut self) -> Option<Sink> {
        let (id, first) = (self.posted.head(), self.posted.pop()?);
        let more = match self.scattered.front() {
            Some(&(owner, _)) if owner == id => self.scattered.pop_front()?.1,
            _ => Vec::new(),
        };
        self.update_plain_depth();
        Some(Sink { first, more })
    }

    pub fn route_to_sender(&self, datagram: &RecvCompletion) -> Result<Route> {
        let connection = &self.cq.connection;
        connection.check_process()?;
        same_domain(datagram.buffer.domain(), &connection.domain)?;
        let Some(sender) = datagram.buffer.sender().filter(|_| datagram.datagram) else {
            return Err(Error::invalid(
                "only a datagram has a route; a connection has one peer",
            ));
        };
        let route = connection
            .link()
            .route_to_sender(&sender.completion, &sender.header)?;
        Ok(Route::new(route, &connection.domain))
    }
}
