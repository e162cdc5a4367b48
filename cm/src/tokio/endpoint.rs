//! An established connection, whole or in halves.

use std::future::poll_fn;
use std::mem;
use std::ops::Deref;
use std::task::{Context, Poll};

use super::Registered;
use crate::wait::{Goal, Queues};
use crate::{
    Buffer, Error, Interest, PostError, RecvCompletion, RemoteSlice, Result, Route, SendCompletion,
    SendOptions, WorkId,
};

/// Tries `attempt` until it has an answer, or it is safe to sleep until `goal` is met.
fn attempt_or_prepare<R>(
    queues: &mut Queues<'_>,
    goal: Goal,
    mut attempt: impl FnMut(&mut Queues<'_>) -> Result<Option<R>>,
) -> Result<Option<R>> {
    loop {
        if let Some(answer) = attempt(queues)? {
            return Ok(Some(answer));
        }
        if queues.prepare_for(goal, None)?.is_none() {
            return Ok(None);
        }
    }
}

/// Whether a completion can be taken. If not, it is safe to sleep.
fn find_completion(queues: &mut Queues<'_>, goal: Goal, pace: &mut Pace) -> Result<bool> {
    // Preparing polls too, so a poll before it is wasted unless it is likely to succeed.
    let mut skip_poll = *pace == Pace::Sleeps;
    let found = attempt_or_prepare(queues, goal, |queues| {
        if !mem::take(&mut skip_poll) && queues.poll(goal)? != Interest::NONE {
            return Ok(Some(()));
        }
        Ok(queues.check_posted(goal)?.then_some(()))
    })?;
    *pace = match (found, *pace) {
        (None, _) => Pace::Asleep,
        (Some(()), Pace::Asleep) => Pace::Sleeps,
        (Some(()), _) => Pace::Streams,
    };
    Ok(found.is_some())
}

/// How the last wait for a completion went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pace {
    Streams,
    Sleeps,
    Asleep,
}

macro_rules! wrapper {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name {
            inner: Registered<crate::$name>,
            pace: Pace,
        }

        impl $name {
            /// Puts a blocking one on the current runtime.
            ///
            /// # Errors
            ///
            /// As [`Registered::new`].
            pub fn new(blocking: crate::$name) -> Result<Self> {
                let inner = Registered::new(blocking, |blocking| blocking.as_fd())?;
                let pace = Pace::Streams;
                Ok(Self { inner, pace })
            }

            /// Takes it off the runtime.
            pub fn into_blocking(self) -> crate::$name {
                self.inner.into_inner()
            }

            /// Ends the connection at once: see [the blocking type's](crate::Endpoint::abort).
            pub fn abort(&mut self) {
                self.get_mut().abort();
            }

            #[inline]
            fn get_mut(&mut self) -> &mut crate::$name {
                &mut self.inner
            }

            fn poll_queues<R>(
                &mut self,
                cx: &mut Context<'_>,
                step: impl FnOnce(&mut Queues<'_>, &mut Pace) -> Result<Option<R>>,
            ) -> Poll<Result<R>> {
                let Self { inner, pace } = self;
                inner.poll_step(cx, |inner| inner.with_queues(|queues| step(queues, pace)))
            }
        }

        /// Only a call that takes `&mut self` can block, and this gives none of those.
        impl Deref for $name {
            type Target = crate::$name;

            #[inline]
            fn deref(&self) -> &Self::Target {
                &self.inner
            }
        }
    };
}

macro_rules! async_recv_methods {
    () => {
        forward_receiving!();

        /// Waits for the next message. Cancel-safe: a dropped future has taken nothing.
        ///
        /// # Errors
        ///
        /// As [the blocking call](crate::Endpoint::get_recv_completion).
        pub async fn get_recv_completion(&mut self) -> Result<RecvCompletion> {
            poll_fn(|cx| self.poll_recv_completion(cx)).await
        }

        /// [`get_recv_completion`](Self::get_recv_completion) for a hand-written future. Only the
        /// latest poll of either queue is woken, so [split](Endpoint::split) to wait for both.
        pub fn poll_recv_completion(
            &mut self,
            cx: &mut Context<'_>,
        ) -> Poll<Result<RecvCompletion>> {
            self.poll_queues(cx, |queues, pace| {
                let found = find_completion(queues, Goal::Receive, pace)?;
                Ok((queues.recv.as_mut().filter(|_| found)).map(|recv| recv.take()))
            })
        }
    };
}

macro_rules! async_send_methods {
    () => {
        forward_sending!();

        /// Sends a copy of `bytes` as one message, waiting for room if need be. Cancel-safe: a
        /// dropped future has sent nothing.
        ///
        /// # Errors
        ///
        /// As [the blocking call](crate::Endpoint::send).
        pub async fn send(&mut self, bytes: &[u8]) -> Result<()> {
            let attempt = |queues: &mut Queues<'_>| match queues.send_queue().try_send(bytes) {
                Err(Error::QueueFull) if queues.send_queue().will_make_room() => Ok(None),
                outcome => outcome.map(Some),
            };
            self.await_progress(attempt).await
        }

        /// Waits for the oldest posted Send, Write, Read or atomic to complete. Cancel-safe: a
        /// dropped future has taken nothing.
        ///
        /// # Errors
        ///
        /// As [the blocking call](crate::Endpoint::get_send_completion).
        pub async fn get_send_completion(&mut self) -> Result<SendCompletion> {
            poll_fn(|cx| self.poll_send_completion(cx)).await
        }

        /// [`get_send_completion`](Self::get_send_completion) for a hand-written future. Only the
        /// latest poll of either queue is woken, so [split](Endpoint::split) to wait for both.
        pub fn poll_send_completion(
            &mut self,
            cx: &mut Context<'_>,
        ) -> Poll<Result<SendCompletion>> {
            self.poll_queues(cx, |queues, _| {
                let found = find_completion(queues, Goal::SendCompletion, &mut Pace::Streams)?;
                Ok(found.then(|| queues.send_queue().take()))
            })
        }

        /// Waits until everything sent or posted so far has completed. Cancel-safe.
        ///
        /// # Errors
        ///
        /// The connection's error, if it ends first.
        pub async fn flush(&mut self) -> Result<()> {
            self.await_progress(|queues| Ok(queues.send_queue().try_flush()?.then_some(())))
                .await
        }

        /// Gives posted sends up to [`Config::linger`](crate::Config::linger) to finish, then ends
        /// the connection. Cancel-safe: another call, or the drop, finishes the job.
        ///
        /// # Errors
        ///
        /// As [the blocking call](crate::Endpoint::disconnect).
        pub async fn disconnect(&mut self) -> Result<()> {
            poll_fn(|cx| {
                self.poll_queues(cx, |queues, _| Ok(queues.try_disconnect()?.then_some(())))
            })
            .await
        }

        async fn await_progress(
            &mut self,
            attempt: impl Fn(&mut Queues<'_>) -> Result<Option<()>>,
        ) -> Result<()> {
            let step = |queues: &mut Queues<'_>, _: &mut Pace| {
                attempt_or_prepare(queues, Goal::SendProgress, &attempt)
            };
            poll_fn(|cx| self.poll_queues(cx, step)).await
        }
    };
}

wrapper! {
    /// An [`Endpoint`](crate::Endpoint) whose waits are async.
    ///
    /// Dropping it disconnects in the background, and the last sends still get their time.
    Endpoint
}

wrapper! {
    /// A [`SendHalf`](crate::SendHalf) whose waits are async.
    SendHalf
}

wrapper! {
    /// A [`RecvHalf`](crate::RecvHalf) whose waits are async.
    RecvHalf
}

impl Endpoint {
    async_recv_methods!();
    async_send_methods!();

    /// Waits until a queue in `interest` is ready, and says which are. Cancel-safe: it collects
    /// nothing.
    ///
    /// # Errors
    ///
    /// As [the blocking call](crate::Endpoint::wait).
    pub async fn wait(&mut self, interest: Interest) -> Result<Interest> {
        let step = |queues: &mut Queues<'_>, _: &mut Pace| loop {
            match queues.prepare_for(Goal::Any(interest), None)? {
                Some(Interest::NONE) => {}
                outcome => return Ok(outcome),
            }
        };
        poll_fn(|cx| self.poll_queues(cx, step)).await
    }

    /// Splits it for two tasks, or for two branches of a `select!`.
    ///
    /// # Errors
    ///
    /// As [`Registered::new`]. The connection is then dropped.
    pub fn split(self) -> Result<(SendHalf, RecvHalf)> {
        let (send, recv) = self.into_blocking().split();
        let (send, recv) = (SendHalf::new(send), RecvHalf::new(recv));
        Ok((send?, recv?))
    }

    pub(super) async fn open(&mut self) -> Result<()> {
        poll_fn(|cx| self.poll_queues(cx, |queues, _| Ok(queues.try_open()?.then_some(())))).await
    }
}

impl SendHalf {
    async_send_methods!();
}

impl RecvHalf {
    async_recv_methods!();
}
