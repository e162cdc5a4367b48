//! Owned, registered, local memory.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, io, slice};

use bytes::BufMut;
use bytes::buf::UninitSlice;

use super::block::Block;
use crate::error::within;
use crate::provider::{Segment, Sender};
use crate::{Domain, Result, SharedBuffer, raw};

/// Registered memory with a length and a fixed capacity, like a `Vec<u8>` that cannot grow.
///
/// A send takes the bytes up to the length; a receive or a Read fills the capacity and sets the
/// length.
///
/// ```
#[doc = connected!()]
/// use rdma_cm::BufMut;
///
/// let mut buffer = client.alloc(64)?;
/// buffer.put_u16(4);
/// buffer.extend_from_slice(b"ping")?;
/// assert_eq!((buffer.len(), buffer.capacity()), (6, 64));
/// client.post_send(buffer)?;
/// # Ok::<(), rdma_cm::Error>(())
/// ```
///
/// Posting moves the buffer into the queue, and its completion hands it back, so it cannot be
/// touched while the device has it:
///
/// ```compile_fail,E0382
/// # fn example(endpoint: &mut rdma_cm::Endpoint) -> rdma_cm::Result<()> {
/// let mut buffer = endpoint.alloc(64)?;
/// endpoint.post_send(buffer)?;
/// buffer.extend_from_slice(b"too late")?;
/// # Ok(()) }
/// ```
///
/// Nor can a slice of it be kept across the post:
///
/// ```compile_fail,E0505
/// # fn example(endpoint: &mut rdma_cm::Endpoint) -> rdma_cm::Result<()> {
/// let buffer = endpoint.alloc(64)?;
/// let bytes = &buffer[..];
/// endpoint.post_recv(buffer)?;
/// println!("{bytes:?}");
/// # Ok(()) }
/// ```
///
/// As its contract demands, [`BufMut`] panics when the capacity is exceeded.
/// [`extend_from_slice`](Self::extend_from_slice) and [`io::Write`] return an error instead.
pub struct Buffer {
    block: ManuallyDrop<Box<Block>>,
}

impl Buffer {
    pub(super) fn new(mut block: Box<Block>, domain: Domain) -> Self {
        block.domain = Some(domain);
        Self {
            block: ManuallyDrop::new(block),
        }
    }

    /// The most bytes that it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.block.capacity()
    }

    /// Sets the length to 0.
    #[inline]
    pub fn clear(&mut self) {
        self.block.set_length(0);
    }

    /// Sets the length without writing. Bytes that this uncovers are zeros, or whatever an
    /// earlier buffer of the same domain left there.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`](crate::Error::TooLarge) past the capacity.
    #[inline]
    pub fn set_len(&mut self, length: usize) -> Result<()> {
        within(
            "the buffer's new length",
            length as u64,
            self.capacity() as u64,
        )?;
        self.block.set_length(length);
        Ok(())
    }

    /// Appends `bytes`.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`](crate::Error::TooLarge) past the capacity; nothing is appended.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<()> {
        let start = self.len();
        self.set_len(start + bytes.len())?;
        self[start..].copy_from_slice(bytes);
        Ok(())
    }

    /// Appends from `reader` until the buffer is full or the reader ends, and returns how many
    /// bytes that was.
    ///
    /// # Errors
    ///
    /// The reader's. What was read before it stays in the buffer.
    pub fn fill_from(&mut self, mut reader: impl io::Read) -> io::Result<usize> {
        let start = self.len();
        while self.has_remaining_mut() {
            match reader.read(self.spare()) {
                Ok(0) => break,
                Ok(count) => self.grow(count),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self.len() - start)
    }

    /// Makes it read-only, so that it can be cloned, sliced and posted many times at once.
    #[must_use = "dropping the result releases the memory"]
    pub fn freeze(self) -> SharedBuffer {
        SharedBuffer::new(self)
    }

    /// The domain that it belongs to.
    #[inline]
    pub fn domain(&self) -> &Domain {
        // SAFETY: `new` put it there, and only `drop` takes it.
        unsafe { self.block.domain.as_ref().unwrap_unchecked() }
    }

    /// The `ibv_mr` that covers it and perhaps its neighbours, or `None` on the soft provider.
    /// See [`raw`].
    pub fn raw(&self) -> Option<*mut raw::ibv_mr> {
        self.block.pinned().raw().map(raw::typed)
    }

    /// The first `length` bytes, as a device names them.
    #[inline]
    pub(crate) fn segment(&self, length: usize) -> Segment {
        Segment {
            address: self.block.start().as_ptr().expose_provenance() as u64,
            length: length as u32,
            key: self.block.key(),
        }
    }

    /// Records that a device wrote `length` bytes, and returns how many of them fit.
    #[inline]
    pub(crate) fn filled(&mut self, length: usize) -> usize {
        self.block.set_length(length);
        self.block.length()
    }

    /// Who sent the last datagram that it took.
    pub(crate) fn sender(&self) -> Option<&Sender> {
        self.block.sender.as_deref()
    }

    pub(crate) fn set_sender(&mut self, sender: Sender) {
        match &mut self.block.sender {
            Some(last) => **last = sender,
            none => *none = Some(Box::new(sender)),
        }
    }

    pub(super) fn memory(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.block.start(), self.capacity())
    }

    #[inline]
    fn grow(&mut self, count: usize) {
        let length = self.block.length().saturating_add(count);
        self.block.set_length(length);
    }

    #[inline]
    fn whole(&mut self) -> &mut [u8] {
        // SAFETY: the block is initialised and ours alone. It is writable, because read-only
        // memory is frozen as soon as it is registered.
        unsafe { slice::from_raw_parts_mut(self.block.start().as_ptr(), self.capacity()) }
    }

    #[inline]
    fn spare(&mut self) -> &mut [u8] {
        let length = self.block.length();
        &mut self.whole()[length..]
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is never used again.
        Domain::recycle(unsafe { ManuallyDrop::take(&mut self.block) });
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the block is initialised, and a device writes to it only while a queue owns
        // the buffer, which then makes no reference to its bytes.
        unsafe { slice::from_raw_parts(self.block.start().as_ptr(), self.block.length()) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let length = self.block.length();
        &mut self.whole()[..length]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

// SAFETY: `chunk_mut` is exactly the spare capacity, and the length never passes the capacity.
unsafe impl BufMut for Buffer {
    #[inline]
    fn remaining_mut(&self) -> usize {
        self.capacity() - self.len()
    }

    #[inline]
    unsafe fn advance_mut(&mut self, count: usize) {
        self.grow(count);
    }

    #[inline]
    fn chunk_mut(&mut self) -> &mut UninitSlice {
        UninitSlice::new(self.spare())
    }
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.spare().write(bytes)?;
        self.grow(count);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} of {} bytes)", self.len(), self.capacity())
    }
}
