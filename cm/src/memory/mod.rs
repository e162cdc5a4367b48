//! Registered memory, owned so that safe code can never touch what a device is using.

mod access;
#[allow(unsafe_code)]
mod block;
#[allow(unsafe_code)]
mod buffer;
mod domain;
#[allow(unsafe_code)]
mod open;
#[allow(unsafe_code)]
mod pinned;
mod pool;
#[allow(unsafe_code)]
mod region;
mod remote;
mod shared;

pub use access::Access;
pub use buffer::Buffer;
pub use domain::Domain;
pub(crate) use open::OpenBuffer;
pub use region::Region;
pub use remote::RemoteSlice;
pub use shared::SharedBuffer;
