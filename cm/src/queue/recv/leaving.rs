//! What becomes of the receives that are still posted at the end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{iter, mem};

use super::RecvQueue;
use crate::queue::Sink;
use crate::queue::connection::FLUSH_BOUND;
use crate::{Buffer, Error};

impl RecvQueue {
    /// Empties the queue. The device may still write to all of it.
    fn abandon_posted(&mut self) -> (Vec<Sink>, VecDeque<Buffer>) {
        (
            iter::from_fn(|| self.pop_oldest()).collect(),
            mem::take(&mut self.headers),
        )
    }

    /// Takes the posted buffers back, if the link is gone once `release` has dropped the other
    /// handles to it. Otherwise the device may still write to them, so the result is
    /// new buffers of the same sizes.
    pub fn salvage(mut self, release: impl FnOnce()) -> Option<Vec<Sink>> {
        let memory = self.abandon_posted();
        let connection = self.cq.connection.clone();
        drop(self);
        release();
        match Arc::try_unwrap(connection) {
            Ok(mut connection) => {
                if connection.destroy_queues() {
                    return Some(memory.0);
                }
                mem::forget(memory);
                None
            }
            Err(connection) => {
                let substitutes = memory.0.iter().map(Sink::substitute).collect();
                connection.free_after_link(memory);
                substitutes
            }
        }
    }

    /// Puts back what this connection took from a shared queue but will never deliver.
    pub(super) fn return_shared_receives(&mut self) {
        let Some(shared) = self.cq.connection.shared_queue.clone() else {
            return;
        };
        self.cq.drain(|completion| {
            if let Some((_, sink)) = shared.take(completion.id) {
                let _ = shared.post(sink);
            }
        });
    }
}

impl Drop for RecvQueue {
    fn drop(&mut self) {
        let connection = self.cq.connection.clone();
        if connection.shared_queue.is_some() && connection.check_process().is_ok() {
            // With no one to poll, the peer could use up every other connection's receives.
            connection.end(Error::Closed);
            connection.link().await_last_receive(FLUSH_BOUND);
            self.return_shared_receives();
        }
        connection.free_after_link(self.abandon_posted());
    }
}
