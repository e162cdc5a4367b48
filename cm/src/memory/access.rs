//! The permissions of a region.

use std::fmt;
use std::ops::{BitOr, BitOrAssign};

/// What a peer may do to a [`Region`](crate::Region).
///
/// ```
/// use rdma_cm::Access;
///
/// let access = Access::READ | Access::WRITE;
/// assert!(access.contains(Access::READ) && !access.contains(Access::WRITE | Access::ATOMIC));
/// assert_eq!(format!("{access:?}"), "READ | WRITE");
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[doc(alias = "ibv_access_flags")]
pub struct Access(u8);

impl Access {
    /// RDMA Reads. siw in older kernels allows them on any memory whose key the peer has.
    pub const READ: Self = Self(1);
    /// RDMA Writes.
    pub const WRITE: Self = Self(2);
    /// Compare-and-swap and fetch-and-add.
    pub const ATOMIC: Self = Self(4);

    /// Whether it allows all that `other` does.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Access {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [
            (Self::READ, "READ"),
            (Self::WRITE, "WRITE"),
            (Self::ATOMIC, "ATOMIC"),
        ];
        let names = all.map(|(one, name)| self.contains(one).then_some(name));
        f.write_str(&names.into_iter().flatten().collect::<Vec<_>>().join(" | "))
    }
}
