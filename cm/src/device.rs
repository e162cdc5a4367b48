//! The host's RDMA devices.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use crate::Result;
use crate::provider::{self, Capabilities, Provider, Transport};

/// Lists the kernel's RDMA devices. The list is empty on a host that has none.
///
/// ```no_run
/// for device in rdma_cm::devices()? {
///     println!("{device} has {:?}", device.addresses()?);
/// }
/// # Ok::<(), rdma_cm::Error>(())
/// ```
///
/// # Errors
///
/// [`Error::NoLibrary`](crate::Error::NoLibrary) or [`Error::NoDevice`](crate::Error::NoDevice)
/// if the kernel shows devices and none can be opened.
#[doc(alias("rdma_get_devices", "rdma_free_devices", "ibv_get_device_list"))]
pub fn devices() -> Result<Vec<Device>> {
    let devices = Provider::Verbs.backend().devices()?;
    Ok(devices.into_iter().map(Device).collect())
}

/// An RDMA device, or the soft provider standing in for one.
///
/// It comes from [`devices`], or from a connection. Clones refer to the same device.
#[derive(Clone)]
#[doc(alias = "ibv_context")]
pub struct Device(pub(crate) Arc<dyn provider::Device>);

impl Device {
    /// The kernel's name for it, such as `mlx5_0` or `rxe0`, or else `soft`.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The provider that drives it.
    pub fn provider(&self) -> Provider {
        self.0.provider()
    }

    /// The protocol that it speaks.
    pub fn transport(&self) -> Transport {
        self.0.transport()
    }

    /// Its features and limits.
    #[doc(alias = "ibv_query_device")]
    pub fn capabilities(&self) -> &Capabilities {
        self.0.capabilities()
    }

    /// The addresses that it has now, IPv4 first. IPv6 link-local ones are left out.
    ///
    /// # Errors
    ///
    /// [`Error::Os`](crate::Error::Os) if the host's interfaces cannot be listed.
    pub fn addresses(&self) -> Result<Vec<IpAddr>> {
        self.0.addresses()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

/// Its name and transport, as in `rxe0 (RoCE)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.transport())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
