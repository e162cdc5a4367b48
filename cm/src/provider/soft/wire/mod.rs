//! The bytes of iWARP: parsing and emitting, and nothing else.

pub(super) mod fpdu;
pub(super) mod mpa;
pub(super) mod terminate;

/// The `N` bytes at `offset`, which the caller has checked to be there.
#[inline]
fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
}
