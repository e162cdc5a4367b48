//! Finished requests.

use std::fmt;

use super::payload::Held;
use super::send::Kind;
use crate::Buffer;
use crate::provider::WorkCompletion;

/// Names a posted request; its completion carries the same value. Within one queue, a later post
/// has a greater one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "wr_id")]
pub struct WorkId(pub(crate) u64);

/// A Send, Write, Read or atomic that succeeded. Dropping it releases its memory.
///
/// On InfiniBand and RoCE the peer's device has a completed Send or Write. On iWARP it has only
/// been handed to TCP.
///
/// ```
#[doc = connected!()]
/// let mut buffer = client.alloc(64)?;
/// buffer.extend_from_slice(b"ping")?;
/// let id = client.post_send(buffer)?;
///
/// let sent = client.get_send_completion()?;
/// assert_eq!(sent.id(), id);
/// let mut buffer = sent.into_buffer().expect("it was posted with one");
/// buffer.clear();
/// # Ok::<(), rdma_cm::Error>(())
/// ```
#[doc(alias = "ibv_wc")]
pub struct SendCompletion {
    pub(super) id: WorkId,
    pub(super) memory: Held,
    pub(super) kind: Kind,
}

impl SendCompletion {
    /// What the post returned.
    #[inline]
    pub fn id(&self) -> WorkId {
        self.id
    }

    /// The bytes that were read, sent or written. It is empty for a gathered request.
    #[inline]
    pub fn data(&self) -> &[u8] {
        match &self.memory {
            Held::Buffer(buffer) => buffer,
            Held::Shared(buffer) => buffer,
            _ => &[],
        }
    }

    /// For an atomic, the value that the peer's memory held before it.
    pub fn previous_value(&self) -> Option<u64> {
        self.data()
            .first_chunk()
            .filter(|_| self.kind == Kind::Atomic)
            .copied()
            .map(u64::from_ne_bytes)
    }

    /// The buffer, if the request was posted with a single [`Buffer`].
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.memory.into_buffer()
    }

    /// Every [`Buffer`] that the request was posted with.
    pub fn into_buffers(self) -> Vec<Buffer> {
        match self.memory {
            Held::Buffer(buffer) => vec![buffer],
            Held::Buffers(buffers) => buffers,
            _ => Vec::new(),
        }
    }
}

impl fmt::Debug for SendCompletion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendCompletion")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

/// A message that arrived whole, in the buffer that was posted for it.
///
/// Dropping it releases the buffer, and leaves one receive fewer posted.
///
/// ```
#[doc = connected!()]
/// client.send(b"ping")?;
///
/// let message = server.get_recv_completion()?;
/// assert_eq!(message.data(), b"ping");
/// server.post_recv(message.into_buffer())?;
/// # Ok::<(), rdma_cm::Error>(())
/// ```
#[doc(alias = "ibv_wc")]
pub struct RecvCompletion {
    pub(super) id: WorkId,
    pub(super) buffer: Buffer,
    pub(super) length: u32,
    pub(super) immediate: Option<u32>,
    pub(super) write_notice: bool,
    /// The other buffers of a scattered receive.
    pub(super) more: Option<Vec<Buffer>>,
    pub(super) datagram: bool,
}

/// What the receive queue had for a message of `length` bytes.
pub(super) struct Taken {
    pub id: u64,
    pub buffer: Buffer,
    pub length: u32,
    pub more: Option<Vec<Buffer>>,
    pub datagram: bool,
}

impl RecvCompletion {
    #[inline(always)]
    pub(super) fn new(mut taken: Taken, completion: &WorkCompletion) -> Self {
        taken.buffer.filled(completion.bytes_placed(taken.length));
        let has_immediate = completion.flags & WorkCompletion::WITH_IMMEDIATE != 0;
        Self {
            id: WorkId(taken.id),
            buffer: taken.buffer,
            length: taken.length,
            immediate: has_immediate.then_some(u32::from_be(completion.immediate)),
            write_notice: completion.opcode == WorkCompletion::WRITE_NOTICE,
            more: taken.more,
            datagram: taken.datagram,
        }
    }

    /// What the post returned.
    #[inline]
    pub fn id(&self) -> WorkId {
        self.id
    }

    /// The message or, for a scattered receive, the part of it in the first buffer.
    #[inline]
    pub fn data(&self) -> &[u8] {
        &self.buffer
    }

    /// The length of the whole message, or of the Write if [`is_write`](Self::is_write).
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.length as usize
    }

    /// The sender's [immediate data](crate::SendOptions::immediate), in host byte order.
    #[inline]
    #[doc(alias = "imm_data")]
    pub fn immediate(&self) -> Option<u32> {
        self.immediate
    }

    /// Whether this announces an RDMA Write with immediate data. The bytes are then in the
    /// [`Region`](crate::Region), and the buffer is empty.
    #[inline]
    #[doc(alias = "IBV_WC_RECV_RDMA_WITH_IMM")]
    pub fn is_write(&self) -> bool {
        self.write_notice
    }

    /// The buffer, with the message in it, ready to be posted again or sent on. For a scattered
    /// receive this is the first.
    #[inline]
    pub fn into_buffer(self) -> Buffer {
        // Taking them out to drop them lets the rest stay in registers.
        if let Some(more) = self.more {
            more.into_iter().for_each(drop);
        }
        self.buffer
    }

    /// Every buffer of a scattered receive, each with its part of the message.
    pub fn into_buffers(self) -> Vec<Buffer> {
        let mut buffers = self.more.unwrap_or_default();
        buffers.insert(0, self.buffer);
        buffers
    }
}

impl fmt::Debug for RecvCompletion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecvCompletion")
            .field("id", &self.id)
            .field("byte_len", &self.length)
            .field("immediate", &self.immediate)
            .finish_non_exhaustive()
    }
}
