//! Bytes instead of messages.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use super::Connection;
use crate::Bytes;
use crate::connection::Core;

/// [`AsyncRead`] and [`AsyncWrite`] over a [`Connection`], for code that would use a TCP stream.
/// The peer may use the [blocking stream](crate::ByteStream).
///
/// What a write takes is [sent](Connection::send) as a message, so no flush is needed. `shutdown`
/// [finishes](Connection::finish). A read gives no bytes only after the peer has finished, and any
/// other end is an error. Errors hold an [`Error`](crate::Error).
///
/// Reads and writes are cancel-safe, and `tokio::io::split` lets two tasks do them at once.
///
/// ```
#[doc = connected!()]
/// # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
/// use rdma_msg::tokio::{ByteStream, Connection};
/// use tokio::io::{AsyncReadExt, AsyncWriteExt};
///
/// let mut writer = ByteStream::new(Connection::new(client)?);
/// let mut reader = ByteStream::new(Connection::new(server)?);
/// writer.write_u32(7471).await?;
/// assert_eq!(reader.read_u32().await?, 7471);
/// # Ok::<_, Box<dyn std::error::Error>>(()) })?;
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct ByteStream {
    connection: Connection,
    /// What is left of the last message.
    unread: Bytes,
}

impl ByteStream {
    /// Wraps `connection`.
    pub fn new(connection: Connection) -> Self {
        let unread = Bytes::new();
        Self { connection, unread }
    }

    /// What it wraps.
    pub fn get_ref(&self) -> &Connection {
        &self.connection
    }

    /// What it wraps, for [`abort`](Connection::abort) and the like.
    pub fn get_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }

    /// What it wraps. The unread rest of the last message is lost.
    pub fn into_inner(self) -> Connection {
        self.connection
    }
}

impl AsyncBufRead for ByteStream {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let Self { connection, unread } = Pin::get_mut(self);
        while unread.is_empty()
            && let Some(message) = ready!(connection.duplex().poll_recv(cx))?
        {
            *unread = message;
        }
        Poll::Ready(Ok(unread))
    }

    fn consume(mut self: Pin<&mut Self>, count: usize) {
        match count < self.unread.len() {
            true => self.unread.advance(count),
            false => self.unread = Bytes::new(),
        }
    }
}

impl AsyncRead for ByteStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if into.remaining() > 0 {
            let unread = ready!(self.as_mut().poll_fill_buf(cx))?;
            let count = unread.len().min(into.remaining());
            into.put_slice(&unread[..count]);
            self.consume(count);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ByteStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if bytes.is_empty() {
            return Poll::Ready(Ok(0));
        }
        let mut duplex = self.connection.duplex();
        (duplex.poll_sending(cx, |core| core.send_some(bytes))).map_err(Into::into)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut duplex = self.connection.duplex();
        (duplex.poll_sending(cx, Core::try_flush)).map_err(Into::into)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut duplex = self.connection.duplex();
        (duplex.poll_sending(cx, Core::try_finish)).map_err(Into::into)
    }
}
