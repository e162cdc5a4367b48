//! Where a connection's core is between two calls.
//!
//! Usually it is simply at home, and a call takes no lock. But gathered messages must not wait for
//! a later call. So while there are some, each call fetches the core from a shelf and puts it back,
//! and a visit of the courier is pending. That sends them if it finds the core there, and otherwise
//! leaves word for the call that has it.

use std::mem;
use std::sync::{Arc, Mutex, OnceLock};

use rdma_cm::dispatcher::Courier;

use super::{Core, lock};

const SOMEWHERE: &str = "a core that is not at home is on the shelf";

pub(crate) struct Keeper {
    home: Option<Box<Core>>,
    /// The core, if a call with only `&self` has had to fetch it.
    borrowed: OnceLock<Box<Core>>,
    /// Made for the first burst.
    away: Option<(Arc<Mutex<Shelf>>, Courier)>,
}

#[derive(Default)]
struct Shelf {
    core: Option<Box<Core>>,
    visit: Visit,
}

#[derive(Default)]
enum Visit {
    #[default]
    None,
    Pending,
    /// The courier came, and the core was not there.
    Missed,
}

impl Shelf {
    fn receive_courier(&mut self) {
        self.visit = match &mut self.core {
            Some(core) => {
                core.send_gathered();
                Visit::None
            }
            None => Visit::Missed,
        };
    }
}

impl Keeper {
    pub fn new(core: Core) -> Self {
        Self {
            home: Some(Box::new(core)),
            borrowed: OnceLock::new(),
            away: None,
        }
    }

    /// Runs `call`, which must not sleep with messages gathered.
    #[inline(always)]
    pub fn with<T>(&mut self, call: impl FnOnce(&mut Core) -> T) -> T {
        let was_home = self.home.is_some();
        let core = match &mut self.home {
            Some(core) => core,
            None => self.fetch(),
        };
        let outcome = call(core);
        if core.is_gathering() {
            self.shelve(was_home);
        }
        outcome
    }

    /// The core, for a call that gathers nothing. `None` if it has to be fetched.
    #[inline(always)]
    pub fn at_home(&mut self) -> Option<&mut Core> {
        self.home.as_deref_mut()
    }

    /// Looks at the core wherever it is.
    pub fn inspect<T>(&self, look: impl FnOnce(&Core) -> T) -> T {
        if let (None, Some((shelf, _))) = (&self.home, &self.away)
            && let Some(core) = &lock(shelf).core
        {
            return look(core);
        }
        look(self.get())
    }

    /// A borrowed core is out of the courier's reach, so this sends what was gathered.
    pub fn get(&self) -> &Core {
        self.home.as_ref().unwrap_or_else(|| {
            self.borrowed.get_or_init(|| {
                let mut core = self.take_from_shelf().expect(SOMEWHERE);
                core.send_gathered();
                core
            })
        })
    }

    fn take_from_shelf(&self) -> Option<Box<Core>> {
        lock(&self.away.as_ref()?.0).core.take()
    }

    #[inline(never)]
    fn fetch(&mut self) -> &mut Box<Core> {
        let core = self.take_from_shelf().or_else(|| self.borrowed.take());
        self.home.insert(core.expect(SOMEWHERE))
    }

    #[inline(never)]
    fn shelve(&mut self, was_home: bool) {
        let Some(core) = &mut self.home else { return };
        if self.away.is_none() {
            let warn = |error: &_| log::debug!("sending messages one by one: {error}");
            self.away = (Courier::new().inspect_err(warn).ok()).map(|it| (Arc::default(), it));
        }
        let Some((shared, courier)) = self.away.as_ref().filter(|_| core.session.has_packed())
        else {
            return core.send_gathered();
        };
        let mut shelf = lock(shared);
        match mem::replace(&mut shelf.visit, Visit::Pending) {
            Visit::Pending => {}
            // If it was at home, that visit was for an earlier burst.
            Visit::Missed if !was_home => {
                shelf.visit = Visit::None;
                return core.send_gathered();
            }
            Visit::None | Visit::Missed => {
                let shared = shared.clone();
                courier.run_soon(move || lock(&shared).receive_courier());
            }
        }
        shelf.core = self.home.take();
    }
}

impl Drop for Keeper {
    /// The last messages go, and the connection ends, on this thread and not the courier's.
    fn drop(&mut self) {
        self.take_from_shelf();
    }
}
