//! Hands one thread's system calls, and those of the threads that it starts, to a supervisor.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};

pub struct Supervisor(OwnedFd);

/// From now on the calling thread blocks in each of `calls` until the supervisor answers.
pub fn intercept(calls: &[c_long]) -> io::Result<Supervisor> {
    let instruction = |code: u32, skip_if_equal: usize, k| sock_filter {
        code: code as u16,
        jt: skip_if_equal as u8,
        jf: 0,
        k,
    };
    // The call's number is the first word of `seccomp_data`.
    let mut filter = vec![instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    filter.extend(calls.iter().enumerate().map(|(index, &call)| {
        instruction(BPF_JMP | BPF_JEQ | BPF_K, calls.len() - index, call as u32)
    }));
    filter.extend(
        [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF]
            .map(|verdict| instruction(BPF_RET | BPF_K, 0, verdict)),
    );
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true)?;
    let (mode, flags) = (
        libc::SECCOMP_SET_MODE_FILTER,
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
    );
    // SAFETY: the program outlives the call.
    match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the call has returned a new descriptor.
        fd => Ok(Supervisor(unsafe { OwnedFd::from_raw_fd(fd as i32) })),
    }
}

impl Supervisor {
    /// Blocks for the next call. It fails with the error number that `judge` gives, or else runs.
    pub fn answer(&self, judge: impl FnOnce(&libc::seccomp_data) -> Option<i32>) -> io::Result<()> {
        // SAFETY: it holds only integers.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        let fd = self.0.as_raw_fd();
        // SAFETY: the request fills in a `seccomp_notif`.
        if unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let errno = judge(&call.data);
        let mut answer = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: -errno.unwrap_or(0),
            flags: errno.map_or(libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32, |_| 0),
        };
        // SAFETY: the request reads a `seccomp_notif_resp`.
        match unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
