//! A buffer that is open to the peer for the length of one RDMA Read.

use std::mem;

use super::domain::reclaiming;
use super::pinned::{LOCAL, Window};
use crate::provider::Permissions;
use crate::{Buffer, PostError, Result};

/// An iWARP card places a Read's response as it would a Write, so the sink needs remote-write
/// access. The pool never has that: the peer could then change bytes behind a `&[u8]`.
pub(crate) struct OpenBuffer {
    /// `None` once closed.
    buffer: Option<Buffer>,
    window: Window,
}

impl OpenBuffer {
    pub fn new(buffer: Buffer) -> Result<Self, PostError<Buffer>> {
        let permissions = Permissions {
            remote_write: true,
            ..LOCAL
        };
        let protection = buffer.domain().protection();
        // SAFETY: the buffer is writable, and is released only once the window has closed.
        let open = || unsafe { Window::open(protection, buffer.memory(), permissions) };
        match reclaiming(open) {
            Ok(window) => Ok(Self {
                buffer: Some(buffer),
                window,
            }),
            Err(error) => Err(PostError::new(error, buffer)),
        }
    }

    pub fn key(&self) -> u32 {
        self.window.local_key()
    }

    /// The buffer, unless the peer could not be shut out of it.
    pub fn close(&mut self) -> Option<Buffer> {
        if self.window.close().is_err() {
            mem::forget(self.buffer.take());
        }
        self.buffer.take()
    }
}

impl Drop for OpenBuffer {
    fn drop(&mut self) {
        self.close();
    }
}
