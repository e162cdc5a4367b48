//! Protection domains: which key opens which memory.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustix::rand::{GetRandomFlags, getrandom};

use super::memory::Region;
use crate::error::{During, Result};
use crate::os::lock;
use crate::provider::{self, Permissions};

#[derive(Default)]
pub(crate) struct Domain {
    /// Memory for local use alone is not in here, so no key reaches it.
    regions: Mutex<HashMap<u32, Arc<Region>>>,
    has_regions: AtomicBool,
}

impl Domain {
    pub(crate) fn find(&self, key: u32) -> Option<Arc<Region>> {
        lock(&self.regions).get(&key).cloned()
    }

    /// Whether a peer may Read or Write at any moment.
    #[inline]
    pub(crate) fn is_open_to_peers(&self) -> bool {
        self.has_regions.load(Relaxed)
    }

    fn insert(&self, region: &Arc<Region>) -> Result<u32> {
        loop {
            let mut random = [0; 4];
            rustix::io::retry_on_intr(|| getrandom(&mut random, GetRandomFlags::empty()))
                .during("draw a random key")?;
            let key = u32::from_ne_bytes(random);
            if let (1.., Entry::Vacant(entry)) = (key, lock(&self.regions).entry(key)) {
                entry.insert(region.clone());
                self.has_regions.store(true, Relaxed);
                return Ok(key);
            }
        }
    }

    fn remove(&self, key: u32) {
        let mut regions = lock(&self.regions);
        regions.remove(&key);
        self.has_regions.store(!regions.is_empty(), Relaxed);
    }
}

impl provider::Domain for Domain {
    unsafe fn register(
        self: Arc<Self>,
        memory: NonNull<[u8]>,
        permissions: Permissions,
    ) -> Result<Box<dyn provider::Registration>> {
        if !permissions.remote_read && !permissions.remote_write {
            return Ok(Box::new(LocalOnly));
        }
        // SAFETY: the caller keeps the memory valid until the registration is dropped, which
        // closes the region, and reaches it meanwhile through `exclusively`.
        let region = Arc::new(unsafe { Region::new(memory, permissions) });
        Ok(Box::new(Opened {
            key: self.insert(&region)?,
            domain: self,
            region,
        }))
    }
}

/// Memory that no peer can reach. There is nothing to keep for it.
struct LocalOnly;

impl provider::Registration for LocalOnly {
    fn local_key(&self) -> u32 {
        0
    }

    fn remote_key(&self) -> u32 {
        0
    }

    fn deregister(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

struct Opened {
    domain: Arc<Domain>,
    key: u32,
    region: Arc<Region>,
}

impl provider::Registration for Opened {
    fn local_key(&self) -> u32 {
        self.key
    }

    fn remote_key(&self) -> u32 {
        self.key
    }

    fn exclusively(&self, access: &mut dyn FnMut()) {
        let _excluded = self.region.exclude();
        access();
    }

    fn deregister(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.domain.remove(self.key);
        // A transfer under way still holds the region, and fails when it next touches it.
        self.region.close();
    }
}
