//! A name for memory on the other side.

use std::ops::RangeBounds;

use bytes::{Buf, BufMut};

use super::shared::part_of;
use crate::provider::Remote;
use crate::{Error, Result};

/// A range of a peer's memory, and the key that opens it.
///
/// The peer takes it from [`Region::remote`](crate::Region::remote) and sends it over, as
/// [`to_bytes`](Self::to_bytes) or in a format of its own.
///
/// ```
#[doc = connected!()]
/// use rdma_cm::{Access, RemoteSlice};
///
/// let mut region = server.domain().region(4096, Access::READ)?;
/// region.write_at(100, b"fetch me")?;
/// server.send(&region.remote().to_bytes())?;
///
/// let remote = RemoteSlice::from_bytes(client.get_recv_completion()?.data())?;
/// client.post_read(client.alloc(8)?, remote.slice(100..108)?)?;
/// assert_eq!(client.get_send_completion()?.data(), b"fetch me");
/// # Ok::<(), rdma_cm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RemoteSlice {
    address: u64,
    key: u32,
    length: u64,
}

impl RemoteSlice {
    /// The size of the encoding: address (8 bytes), key (4) and length (8), all big-endian.
    pub const ENCODED_LEN: usize = 20;

    /// Names `length` bytes from the peer's virtual `address`, opened by its `rkey`.
    pub const fn new(address: u64, key: u32, length: u64) -> Self {
        Self {
            address,
            key,
            length,
        }
    }

    /// The virtual address of the first byte.
    #[doc(alias = "remote_addr")]
    pub const fn address(&self) -> u64 {
        self.address
    }

    /// The remote key.
    #[doc(alias("rkey", "stag"))]
    pub const fn key(&self) -> u32 {
        self.key
    }

    /// The length in bytes.
    pub const fn len(&self) -> u64 {
        self.length
    }

    /// Whether the length is 0.
    pub const fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// A part of it.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] if the range is not within it.
    pub fn slice(&self, range: impl RangeBounds<u64>) -> Result<Self> {
        let part = part_of(range, self.length)?;
        Ok(Self::new(
            self.start()?.address + part.start,
            self.key,
            part.end - part.start,
        ))
    }

    /// Encodes it.
    #[must_use]
    pub fn to_bytes(self) -> [u8; Self::ENCODED_LEN] {
        let mut bytes = [0; Self::ENCODED_LEN];
        let mut rest = &mut bytes[..];
        rest.put_u64(self.address);
        rest.put_u32(self.key);
        rest.put_u64(self.length);
        bytes
    }

    /// Decodes the first [`ENCODED_LEN`](Self::ENCODED_LEN) bytes. More may follow, because
    /// InfiniBand and RoCE pad private data.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] if there are fewer.
    pub fn from_bytes(mut bytes: &[u8]) -> Result<Self> {
        if bytes.len() < Self::ENCODED_LEN {
            let (needed, given) = (Self::ENCODED_LEN, bytes.len());
            return Err(Error::invalid(format!(
                "a remote slice takes {needed} bytes, not {given}"
            )));
        }
        Ok(Self::new(bytes.get_u64(), bytes.get_u32(), bytes.get_u64()))
    }

    pub(crate) fn start(&self) -> Result<Remote> {
        match self.address.checked_add(self.length) {
            Some(_) => Ok(Remote {
                address: self.address,
                key: self.key,
            }),
            None => Err(Error::invalid(
                "the remote slice runs past the end of the address space",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn number() -> impl Strategy<Value = u64> {
        prop_oneof![0..100u64, u64::MAX - 100.., any::<u64>()]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn encoding_round_trips(address: u64, key: u32, length: u64) {
            let slice = RemoteSlice::new(address, key, length);
            prop_assert_eq!(RemoteSlice::from_bytes(&slice.to_bytes()).unwrap(), slice);
            prop_assert!(RemoteSlice::from_bytes(&slice.to_bytes()[1..]).is_err());
        }

        #[test]
        fn a_part_never_leaves_the_whole(address in number(), length in number(), start in number(), end in number()) {
            let fits = start <= end && end <= length && address.checked_add(length).is_some();
            let expected = fits.then(|| RemoteSlice::new(address + start, 7, end - start));
            prop_assert_eq!(RemoteSlice::new(address, 7, length).slice(start..end).ok(), expected);
        }
    }
}
