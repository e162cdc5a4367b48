//! Which system calls can fail, how, and what to call them.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::Context;
use harness::Result;
use libc::{EAGAIN, EINTR, EMFILE, ENOBUFS, ENOMEM, c_long, seccomp_data};

/// Each with an error that the kernel can give a correct caller.
pub const FALLIBLE: &[(c_long, &str, i32)] = &[
    (libc::SYS_accept4, "accept4", EMFILE),
    (libc::SYS_bind, "bind", ENOMEM),
    (libc::SYS_clone, "clone", EAGAIN),
    (libc::SYS_clone3, "clone3", EAGAIN),
    (libc::SYS_connect, "connect", ENOBUFS),
    (libc::SYS_epoll_create1, "epoll_create1", EMFILE),
    (libc::SYS_epoll_ctl, "epoll_ctl", ENOMEM),
    (libc::SYS_epoll_pwait, "epoll_pwait", EINTR),
    (libc::SYS_epoll_pwait2, "epoll_pwait2", EINTR),
    (libc::SYS_eventfd2, "eventfd2", EMFILE),
    (libc::SYS_fcntl, "fcntl", EMFILE),
    (libc::SYS_getpeername, "getpeername", ENOBUFS),
    (libc::SYS_getsockname, "getsockname", ENOBUFS),
    (libc::SYS_getsockopt, "getsockopt", ENOMEM),
    (libc::SYS_ioctl, "ioctl", ENOMEM),
    (libc::SYS_listen, "listen", ENOMEM),
    (libc::SYS_mmap, "mmap", ENOMEM),
    (libc::SYS_openat, "openat", EMFILE),
    (libc::SYS_ppoll, "ppoll", ENOMEM),
    (libc::SYS_read, "read", ENOMEM),
    (libc::SYS_readv, "readv", ENOMEM),
    (libc::SYS_recvfrom, "recvfrom", ENOMEM),
    (libc::SYS_recvmsg, "recvmsg", ENOMEM),
    (libc::SYS_sendmsg, "sendmsg", ENOBUFS),
    (libc::SYS_sendto, "sendto", ENOBUFS),
    (libc::SYS_setsockopt, "setsockopt", ENOMEM),
    (libc::SYS_socket, "socket", EMFILE),
    (libc::SYS_timerfd_create, "timerfd_create", EMFILE),
    (libc::SYS_write, "write", ENOMEM),
    (libc::SYS_writev, "writev", ENOMEM),
];

/// From `rdma/rdma_user_ioctl_cmds.h`.
const RDMA_VERBS_IOCTL: u32 = 0xc018_1b01;
pub const DESTROY_QP: &str = "ibv_destroy_qp";

/// A kind of call: its name, with the command if it is one for the RDMA subsystem.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub name: String,
    pub errno: i32,
    /// If it fails, something has to stay behind.
    pub destroys: bool,
}

pub struct Classifier {
    memory: File,
    /// The program's own code, as against the C library's.
    code: Range<u64>,
}

impl Classifier {
    pub fn new() -> Result<Self> {
        let here = Self::new as *const () as u64;
        let maps = fs::read_to_string("/proc/self/maps")?;
        let mut ranges = maps.lines().filter_map(|line| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
        });
        Ok(Self {
            code: (ranges.find(|range| range.contains(&here))).context("no code is mapped")?,
            memory: File::open("/proc/self/mem")?,
        })
    }

    /// `None` for a call that cannot fail, or is not a provider's.
    pub fn classify(&self, data: &seccomp_data) -> Option<Call> {
        let &(number, name, errno) = FALLIBLE.iter().find(|call| call.0 == data.nr.into())?;
        let [fd, second, third, fourth, ..] = data.args;
        let (name, destroys) = match number {
            libc::SYS_epoll_ctl if second as i32 != libc::EPOLL_CTL_ADD => return None,
            // With a timeout of 0 it never looks for signals.
            libc::SYS_epoll_pwait if fourth as i32 == 0 => return None,
            libc::SYS_fcntl if second as i32 != libc::F_DUPFD_CLOEXEC => return None,
            libc::SYS_ioctl if second as u32 == RDMA_VERBS_IOCTL => self.verb(third),
            libc::SYS_mmap if self.is_the_allocators(data, fourth as i32) => return None,
            libc::SYS_read | libc::SYS_write => {
                let file = fs::read_link(format!("/proc/self/fd/{}", fd as i32)).ok()?;
                match file.to_str()? {
                    "anon_inode:[eventfd]" | "anon_inode:[timerfd]" => return None,
                    _ if fd as i32 <= 2 => return None,
                    "/dev/infiniband/rdma_cm" => self.cm_command(second),
                    _ => (name.to_owned(), false),
                }
            }
            _ => (name.to_owned(), false),
        };
        Some(Call {
            name,
            errno,
            destroys,
        })
    }

    /// Our own mappings do not go through the C library, and a driver's are of its device.
    fn is_the_allocators(&self, data: &seccomp_data, flags: i32) -> bool {
        flags & libc::MAP_ANONYMOUS != 0 && !self.code.contains(&data.instruction_pointer)
    }

    fn read<const N: usize>(&self, address: u64) -> [u8; N] {
        let mut bytes = [0; N];
        (self.memory.read_exact_at(&mut bytes, address)).expect("the caller is blocked on it");
        bytes
    }

    /// Reads an `ib_uverbs_ioctl_hdr`. The numbers are in `rdma/ib_user_ioctl_cmds.h`.
    fn verb(&self, header: u64) -> (String, bool) {
        let [object, method] = [2, 4].map(|at| u16::from_ne_bytes(self.read(header + at)));
        let destroyer = match (object, method) {
            // It carries a command of `rdma/ib_user_verbs.h` as the data of its first attribute.
            (0, 0) => {
                let command = u64::from_ne_bytes(self.read(header + 32));
                return (format!("verbs command {command}"), false);
            }
            (1, 0) => "ibv_dealloc_pd",
            (3, 1) => "ibv_destroy_cq",
            (4, 1) => DESTROY_QP,
            (5, 1) => "ibv_destroy_srq",
            (6, 0) => "ibv_destroy_ah",
            (7, 1) => "ibv_dereg_mr",
            _ => return (format!("verbs object {object} method {method}"), false),
        };
        (destroyer.to_owned(), true)
    }

    /// Reads an `rdma_ucm_cmd_hdr`. The numbers are in `rdma/rdma_user_cm.h`.
    fn cm_command(&self, header: u64) -> (String, bool) {
        match u32::from_ne_bytes(self.read(header)) {
            1 => ("rdma_destroy_id".to_owned(), true),
            command => (format!("rdma_cm command {command}"), false),
        }
    }
}
