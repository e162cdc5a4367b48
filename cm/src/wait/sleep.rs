//! The one place where a thread sleeps.

use std::array;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::provider::{MAX_WATCHES, Sources, Watch, Watches};
use crate::{Canceller, Error, Result};

/// `None`, meaning never, if the timeout is absent or too long to count.
pub(crate) fn deadline_after(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

/// Sleeps until a watch is ready, the canceller is set, a signal arrives or `timeout` passes,
/// and returns the sources that have news. The caller works out which it was, and loops.
pub(crate) fn sleep<'a>(
    watches: &Watches<'a>,
    canceller: Option<&'a Canceller>,
    timeout: Option<Duration>,
) -> Result<Sources> {
    let cancel = canceller.map(|canceller| Watch {
        fd: canceller.as_fd(),
        events: PollFlags::IN,
        sources: Sources::NONE,
    });

    // The unused tail needs some descriptor, though the kernel never sees it.
    let unused = || PollFd::from_borrowed_fd(rustix::fs::CWD, PollFlags::empty());
    let mut fds: [PollFd<'_>; MAX_WATCHES + 1] = array::from_fn(|_| unused());
    let (mut sources, mut count) = ([Sources::NONE; MAX_WATCHES + 1], 0);
    let mut list = |watch: &Watch<'a>| {
        (fds[count], sources[count]) = (
            PollFd::from_borrowed_fd(watch.fd, watch.events),
            watch.sources,
        );
        count += 1;
    };
    watches.iter().flatten().for_each(&mut list);
    cancel.iter().for_each(list);

    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match poll(&mut fds[..count], timeout.as_ref()) {
        Ok(_) => {}
        Err(Errno::INTR) => return Ok(Sources::NONE),
        Err(errno) => return Err(Error::os("wait for the device", errno)),
    }
    let ready = fds
        .iter()
        .zip(sources)
        .filter(|(fd, _)| !fd.revents().is_empty());
    Ok(ready.fold(Sources::NONE, |all, (_, sources)| all | sources))
}
