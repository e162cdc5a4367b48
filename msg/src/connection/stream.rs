//! Bytes instead of messages.

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use bytes::{Buf, Bytes};

use super::Core;
use super::blocking::Driver;
use crate::{Connection, RecvHalf, Result, SendHalf};

/// [`Read`] and [`Write`] over a [`Connection`] or one of its halves, for code that would use a
/// TCP stream or rsockets.
///
/// A write [sends](Connection::send) what fits in one work request, and needs no flush.
/// A read returns 0 only
/// after the peer has [finished](Connection::finish), and any other end is an error.
/// Errors hold an [`Error`](crate::Error).
///
/// ```
#[doc = connected!()]
/// use std::io::Write;
/// use rdma_msg::ByteStream;
///
/// let (mut writer, mut reader) = (ByteStream::new(client), ByteStream::new(server));
/// write!(writer, "{} + {}", 1, 2)?;
/// writer.into_inner().close()?;
/// assert_eq!(std::io::read_to_string(&mut reader)?, "1 + 2");
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[doc(alias("rsocket", "rread", "rwrite"))]
pub struct ByteStream<T = Connection> {
    inner: T,
    /// What is left of the last message.
    unread: Bytes,
    read_timeout: Option<Duration>,
    write_timeout: Option<Duration>,
}

impl<T> ByteStream<T> {
    /// Wraps a [`Connection`], a [`SendHalf`] or a [`RecvHalf`].
    pub fn new(inner: T) -> Self {
        Self {
            inner,
            unread: Bytes::new(),
            read_timeout: None,
            write_timeout: None,
        }
    }

    /// Makes a read that waits for this long fail with [`io::ErrorKind::TimedOut`].
    pub fn set_read_timeout(&mut self, timeout: Option<Duration>) {
        self.read_timeout = timeout;
    }

    /// Makes a write that waits for this long fail with [`io::ErrorKind::TimedOut`], having
    /// written nothing.
    pub fn set_write_timeout(&mut self, timeout: Option<Duration>) {
        self.write_timeout = timeout;
    }

    /// What it wraps.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// What it wraps, for [`finish`](Connection::finish) and the like.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.inner
    }

    /// What it wraps. The unread rest of the last message is lost.
    pub fn into_inner(self) -> T {
        self.inner
    }
}

impl ByteStream {
    /// Splits it for two threads, with its timeouts and unread bytes.
    ///
    /// # Errors
    ///
    /// As [`Connection::split`].
    pub fn split(self) -> Result<(ByteStream<SendHalf>, ByteStream<RecvHalf>)> {
        let (sender, receiver) = self.inner.split()?;
        let writer = ByteStream {
            write_timeout: self.write_timeout,
            ..ByteStream::new(sender)
        };
        let reader = ByteStream {
            unread: self.unread,
            read_timeout: self.read_timeout,
            ..ByteStream::new(receiver)
        };
        Ok((writer, reader))
    }
}

macro_rules! reading {
    ($inner:ty) => {
        impl BufRead for ByteStream<$inner> {
            fn fill_buf(&mut self) -> io::Result<&[u8]> {
                while self.unread.is_empty()
                    && let Some(message) = self.inner.receive(self.read_timeout)?
                {
                    self.unread = message;
                }
                Ok(&self.unread)
            }

            fn consume(&mut self, count: usize) {
                match count < self.unread.len() {
                    true => self.unread.advance(count),
                    false => self.unread = Bytes::new(),
                }
            }
        }

        impl Read for ByteStream<$inner> {
            fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
                if into.is_empty() {
                    return Ok(0);
                }
                let count = self.fill_buf()?.read(into)?;
                self.consume(count);
                Ok(count)
            }
        }
    };
}

macro_rules! writing {
    ($inner:ty) => {
        impl Write for ByteStream<$inner> {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                if bytes.is_empty() {
                    return Ok(0);
                }
                let write = |core: &mut Core| core.send_some(bytes);
                Ok((self.inner).block_sending(
                    "waiting for the peer to read",
                    self.write_timeout,
                    write,
                )?)
            }

            fn flush(&mut self) -> io::Result<()> {
                let timeout = self.write_timeout;
                Ok((self.inner).block_sending("flushing", timeout, Core::try_flush)?)
            }
        }
    };
}

reading!(Connection);
reading!(RecvHalf);
writing!(Connection);
writing!(SendHalf);
