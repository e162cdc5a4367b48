//! A connection, whole or in halves.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_sink::Sink;

use super::duplex::Duplex;
use crate::connection::{Core, Driver, lock, move_into};
use crate::protocol::Outgoing;
use crate::{Bytes, Error, Result, ReuniteError, Stats};

/// A [`Connection`](crate::Connection) whose waits are async: see [the example](super).
///
/// [`close`](Self::close) it, or at least [`finish`](Self::finish). If you only drop it, the peer
/// gets what was sent and then [`Error::CutOff`]; the last sends get their time in the background.
#[derive(Debug)]
pub struct Connection(Arc<Mutex<Duplex>>);

/// The sending half of a [`Connection`]. Dropping it does not [`finish`](Self::finish).
///
/// ```
#[doc = connected!()]
/// # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
/// let (mut sender, mut receiver) = rdma_msg::tokio::Connection::new(client)?.split();
/// let reply = tokio::spawn(async move { receiver.recv().await });
/// sender.send("ping").await?;
/// # server.send("pong")?;
/// assert_eq!(reply.await??.unwrap(), "pong");
/// # Ok::<_, Box<dyn std::error::Error>>(()) })?;
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct SendHalf(Arc<Mutex<Duplex>>);

/// The receiving half of a [`Connection`]. [`SendHalf`] has an example.
#[derive(Debug)]
pub struct RecvHalf(Arc<Mutex<Duplex>>);

impl Connection {
    /// Puts a blocking connection on the current runtime.
    ///
    /// # Errors
    ///
    /// [`Error::Transport`] outside a runtime, or if the process has run out of descriptors.
    pub fn new(blocking: crate::Connection) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Duplex::new(blocking)?))))
    }

    /// [Finishes](Self::finish), waits until the peer's device has every message, and ends the
    /// connection. The future owns the connection, so dropping it drops that.
    ///
    /// # Errors
    ///
    /// As [the blocking call](crate::Connection::close).
    pub async fn close(self) -> Result<()> {
        poll_fn(|cx| self.duplex().poll_sending(cx, Core::try_close)).await
    }

    /// Splits it for two tasks, or for two branches of a `select!`. The connection lasts until
    /// both are dropped, or one of them ends it.
    pub fn split(self) -> (SendHalf, RecvHalf) {
        (SendHalf(self.0.clone()), RecvHalf(self.0))
    }
}

impl SendHalf {
    /// Puts the connection together again, so that it can be [closed](Connection::close).
    ///
    /// # Errors
    ///
    /// Both halves, if they are of different connections.
    pub fn reunite(self, other: RecvHalf) -> Result<Connection, ReuniteError<Self, RecvHalf>> {
        match Arc::ptr_eq(&self.0, &other.0) {
            true => Ok(Connection(self.0)),
            false => Err(ReuniteError(self, other)),
        }
    }
}

/// Sends or feeds all of `message`, or none if that fails or the future is dropped.
async fn submit(
    duplex: &Mutex<Duplex>,
    message: Outgoing<'_>,
    step: impl Fn(&mut Core, &mut Outgoing<'_>) -> Result<()>,
) -> Result<()> {
    struct Unsent<'a, 'm>(&'a Mutex<Duplex>, Outgoing<'m>);

    impl Drop for Unsent<'_, '_> {
        fn drop(&mut self) {
            lock(self.0).withdraw(&self.1);
        }
    }

    let mut unsent = Unsent(duplex, message);
    poll_fn(|cx| lock(duplex).poll_sending(cx, |core| step(core, &mut unsent.1))).await?;
    std::mem::forget(unsent);
    Ok(())
}

macro_rules! sending {
    ($name:ident) => {
        impl $name {
            /// Sends one message, and waits until it is sure to leave. As with the blocking call, it
            /// goes at once unless it is part of a [burst](crate#bursts).
            ///
            /// Cancel-safe: if the future is dropped, the peer gets no part of the message. A long
            /// one then starts anew, so keep the future if other branches of a `select!` are busy.
            ///
            /// # Errors
            ///
            /// As [the blocking call](crate::Connection::send).
            pub async fn send(&mut self, message: impl Into<Bytes>) -> Result<()> {
                submit(&self.0, (&message.into()).into(), Core::send).await
            }

            /// As [`send`](Self::send), for borrowed bytes. Cancel-safe in the same way.
            ///
            /// # Errors
            ///
            /// As `send`.
            pub async fn send_slice(&mut self, message: &[u8]) -> Result<()> {
                submit(&self.0, message.into(), Core::send).await
            }

            /// As [`send_slice`](Self::send_slice), but a small message waits for others to share
            /// its work request: see [the blocking call](crate::Connection::feed). Cancel-safe in
            /// the same way.
            ///
            /// # Errors
            ///
            /// As [`send`](Self::send).
            pub async fn feed(&mut self, message: impl AsRef<[u8]>) -> Result<()> {
                submit(&self.0, message.as_ref().into(), Core::feed).await
            }

            /// Waits until the device has every message that was accepted. Cancel-safe.
            ///
            /// # Errors
            ///
            /// The connection's error, if it ends first.
            pub async fn flush(&mut self) -> Result<()> {
                poll_fn(|cx| Pin::new(&mut *self).poll_flush(cx)).await
            }

            /// Flushes, and tells the peer that no message follows. Receiving goes on.
            /// Cancel-safe: finishing goes on in later calls.
            ///
            /// # Errors
            ///
            /// As [`flush`](Self::flush).
            pub async fn finish(&mut self) -> Result<()> {
                poll_fn(|cx| Pin::new(&mut *self).poll_close(cx)).await
            }

            /// The longest message: the lower of the two sides' limits.
            pub fn max_message_size(&self) -> usize {
                self.duplex().connection.max_message_size()
            }
        }

        /// Small items share work requests until a flush. Closing the sink only
        /// [finishes](Self::finish).
        impl Sink<Bytes> for $name {
            type Error = Error;

            fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
                self.duplex().poll_item(cx)
            }

            fn start_send(self: Pin<&mut Self>, item: Bytes) -> Result<()> {
                match &mut self.duplex().item {
                    // The caller has not waited for `poll_ready`.
                    Some(_) => return Err(Error::WouldBlock),
                    slot => *slot = Some(item),
                }
                Ok(())
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
                self.duplex().poll_sending(cx, Core::try_flush)
            }

            fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
                self.duplex().poll_sending(cx, Core::try_finish)
            }
        }
    };
}

macro_rules! receiving {
    ($name:ident) => {
        impl $name {
            /// Waits until the next message has arrived whole. `None` means that the peer has
            /// finished.
            ///
            /// Cancel-safe: what has arrived of a message is kept for the next call.
            ///
            /// # Errors
            ///
            /// After the last whole message, the connection's error, such as [`Error::CutOff`].
            pub async fn recv(&mut self) -> Result<Option<Bytes>> {
                poll_fn(|cx| self.duplex().poll_recv(cx)).await
            }

            /// As [`recv`](Self::recv), but replaces the content of `buffer` with the message, and
            /// returns its length. Cancel-safe in the same way.
            ///
            /// # Errors
            ///
            /// As `recv`. `buffer` changes only if there is a message.
            pub async fn recv_into(&mut self, buffer: &mut Vec<u8>) -> Result<Option<usize>> {
                (self.duplex().connection).with_core(|core| core.session.expect_vecs());
                Ok(move_into(buffer, self.recv().await?))
            }

            /// Changes the [backlog](crate::Config::receive_backlog).
            pub fn set_receive_backlog(&mut self, bytes: usize) {
                self.duplex().connection.set_receive_backlog(bytes);
            }
        }

        /// The stream ends after the peer's clean finish, or after yielding one error.
        impl Stream for $name {
            type Item = Result<Bytes>;

            fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
                self.duplex().poll_next(cx)
            }
        }
    };
}

macro_rules! common {
    ($($name:ident),*) => {$(
        impl $name {
            /// This side's address.
            pub fn local_addr(&self) -> SocketAddr {
                self.duplex().connection.local_addr()
            }

            /// The peer's address.
            pub fn peer_addr(&self) -> SocketAddr {
                self.duplex().connection.peer_addr()
            }

            /// The device that carries the connection.
            pub fn device(&self) -> rdma_cm::Device {
                self.duplex().connection.device()
            }

            /// The connection's counters.
            pub fn stats(&self) -> Stats {
                self.duplex().connection.stats()
            }

            /// Ends the connection at once, in both directions. Messages on their way may be lost.
            pub fn abort(&mut self) {
                self.duplex().abort();
            }

            pub(super) fn duplex(&self) -> MutexGuard<'_, Duplex> {
                lock(&self.0)
            }
        }
    )*};
}

sending!(Connection);
sending!(SendHalf);
receiving!(Connection);
receiving!(RecvHalf);
common!(Connection, SendHalf, RecvHalf);
