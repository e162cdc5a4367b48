//! The way of every request to the device, and into the ledger.

use super::{Kind, Ours, SendQueue, Users};
use crate::provider::{Operation, PostFailure, Posted, Segment, SendRequest};
use crate::queue::payload::{Held, Sealed};
use crate::{Error, PostError, Result, Route, WorkId};

/// As in a [`SendRequest`].
#[derive(Clone, Copy)]
pub(super) struct Flags {
    pub signalled: bool,
    pub inline: bool,
    pub solicited: bool,
}

/// A request of the user's, apart from its memory.
pub(in crate::queue) struct Request<'a> {
    pub kind: Kind,
    pub operation: Operation<'a>,
    pub solicited: bool,
    pub route: Option<&'a Route>,
}

impl SendQueue {
    /// Posts one of the user's requests, whose bytes are `payload`'s.
    #[inline(always)]
    pub(in crate::queue) fn post<P: Sealed>(
        &mut self,
        payload: P,
        request: Request<'_>,
    ) -> Result<WorkId, PostError<P>> {
        let connection = &self.cq.connection;
        match payload.check(&connection.domain, connection.segments) {
            Ok(()) => {
                let (segments, length) = payload.segments();
                self.post_held(payload, P::hold, segments.as_ref(), length, request)
            }
            Err(error) => Err(PostError::new(error, payload)),
        }
    }

    /// `segments` must lie in `memory`, in a part that does not move with it.
    #[inline(always)]
    pub(in crate::queue) fn post_held<M>(
        &mut self,
        memory: M,
        hold: impl FnOnce(M) -> Held,
        segments: &[Segment],
        length: u64,
        request: Request<'_>,
    ) -> Result<WorkId, PostError<M>> {
        if let Err(error) = self.admit(length) {
            return Err(PostError::new(error, memory));
        }
        let Request {
            kind,
            operation,
            solicited,
            route,
        } = request;
        let id = self.ledger.posted();
        let flags = Flags {
            signalled: true,
            inline: kind.is_outbound() && length <= self.inline_posts,
            solicited,
        };
        // SAFETY: `admit` found room, and the ledger keeps the memory and the route.
        let outcome = unsafe { self.submit(operation, segments, flags, route) };
        self.settle(
            outcome,
            memory,
            #[inline(always)]
            move |queue, memory| {
                queue.ledger.keep_users(|| Users {
                    kind,
                    memory: hold(memory),
                });
                if let Some(route) = route {
                    queue.ledger.keep_ours(false, Ours::Route(route.clone()));
                }
                queue.record(true, length);
            },
        )?;
        Ok(WorkId(id))
    }

    /// The next request.
    #[inline(always)]
    pub(super) fn request<'a>(
        &self,
        operation: Operation<'a>,
        segments: &'a [Segment],
        flags: Flags,
    ) -> SendRequest<'a> {
        SendRequest {
            id: self.ledger.posted(),
            operation,
            segments,
            signalled: flags.signalled,
            inline: flags.inline,
            solicited: flags.solicited,
        }
    }

    /// Hands the next request to the device. The caller goes on to `settle`.
    ///
    /// # Safety
    ///
    /// As for [`Link::post_send`](crate::provider::Link::post_send).
    #[inline(always)]
    pub(super) unsafe fn submit(
        &mut self,
        operation: Operation<'_>,
        segments: &[Segment],
        flags: Flags,
        route: Option<&Route>,
    ) -> Posted {
        // SAFETY: the caller's promise is the same.
        unsafe {
            let request = self.request(operation, segments, flags);
            match self.cq.connection.shortcut.get() {
                Some(queue_pair) if route.is_none() => queue_pair.post_send(&request),
                _ => self.submit_the_long_way(operation, segments, flags, route),
            }
        }
    }

    /// # Safety
    ///
    /// As for `submit`.
    unsafe fn submit_the_long_way(
        &mut self,
        operation: Operation<'_>,
        segments: &[Segment],
        flags: Flags,
        route: Option<&Route>,
    ) -> Posted {
        self.check_open().map_err(PostFailure::refused)?;
        let connection = &self.cq.connection;
        let operation = match operation {
            Operation::Send { immediate } if connection.datagram => {
                let route = connection.route(route).map_err(PostFailure::refused)?;
                Operation::SendTo { immediate, route }
            }
            _ if route.is_some() => {
                let error =
                    Error::invalid("only a datagram takes a route; a connection has one peer");
                return Err(PostFailure::refused(error));
            }
            operation => operation,
        };
        let request = self.request(operation, segments, flags);
        // SAFETY: the caller's promise is the same, and the connection keeps its own route.
        unsafe { connection.long_way().post_send(&request) }
    }

    /// Calls `keep` if the device has `memory`, and otherwise hands that back.
    #[inline(always)]
    pub(super) fn settle<M>(
        &mut self,
        outcome: Posted,
        memory: M,
        keep: impl FnOnce(&mut Self, M),
    ) -> Result<(), PostError<M>> {
        if let Err(failure) = outcome {
            // siw can take a request from its ring before the doorbell, and the peer can answer it
            // and leave in that time. Only the request's completion tells whether it went.
            let may_have_gone = failure.queued && matches!(failure.error, Error::Disconnected);
            let connection = self.cq.connection.clone();
            let error = PostError::of(failure, memory, &connection, |memory| keep(self, memory));
            return if may_have_gone { Ok(()) } else { Err(error) };
        }
        keep(self, memory);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn record(&mut self, signalled: bool, length: u64) {
        self.ledger.count();
        match signalled {
            true => self.unsignalled = (0, 0),
            false => self.unsignalled.0 += 1,
        }
        self.cq.count(length);
    }
}
