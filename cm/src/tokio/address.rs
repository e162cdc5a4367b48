//! Addresses that can be looked up on another thread.

use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6, ToSocketAddrs};

/// What the async calls take as an address: all that has [`ToSocketAddrs`] in the standard
/// library, owned or borrowed. A look-up blocks, so a copy goes to another thread.
///
/// ```
/// use rdma_cm::tokio::ToOwnedAddrs;
///
/// assert_eq!(("server", 7471).to_owned_addrs(), (String::from("server"), 7471));
/// ```
pub trait ToOwnedAddrs {
    /// The copy.
    type Owned: ToSocketAddrs + Debug + Send + 'static;

    /// Makes the copy. It must not block.
    fn to_owned_addrs(&self) -> Self::Owned;
}

macro_rules! owned {
    ($($type:ty),*) => {$(
        impl ToOwnedAddrs for $type {
            type Owned = <Self as ToOwned>::Owned;

            fn to_owned_addrs(&self) -> Self::Owned {
                self.to_owned()
            }
        }
    )*};
}

owned!(str, String, SocketAddr, SocketAddrV4, SocketAddrV6);
owned!(
    (String, u16),
    (IpAddr, u16),
    (Ipv4Addr, u16),
    (Ipv6Addr, u16)
);

impl ToOwnedAddrs for (&str, u16) {
    type Owned = (String, u16);

    fn to_owned_addrs(&self) -> Self::Owned {
        (self.0.into(), self.1)
    }
}

impl ToOwnedAddrs for [SocketAddr] {
    type Owned = Several;

    fn to_owned_addrs(&self) -> Several {
        Several(self.into())
    }
}

impl<T: ToOwnedAddrs + ?Sized> ToOwnedAddrs for &T {
    type Owned = T::Owned;

    fn to_owned_addrs(&self) -> T::Owned {
        (**self).to_owned_addrs()
    }
}

#[derive(Debug)]
pub struct Several(Vec<SocketAddr>);

impl ToSocketAddrs for Several {
    type Iter = std::vec::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> std::io::Result<Self::Iter> {
        Ok(self.0.clone().into_iter())
    }
}
