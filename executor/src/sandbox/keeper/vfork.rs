//! Makes a process with as few system calls as it takes.
//!
//! The C library's `posix_spawn` makes about 130, to reset every signal, and cannot join a cgroup. Rust's
//! `Command` also copies the whole environment. Together that is a tenth of the cost of a short task.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null;

use rustix::process::{Pid, WaitOptions, waitpid};

const STACK_BYTES: usize = 64 << 10;
/// Those that a keeper handles, and the one that Rust ignores.
const ALTERED_SIGNALS: [c_int; 6] =
    [libc::SIGCHLD, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGPIPE];

pub struct Process<'a> {
    /// The first that can be run is.
    pub candidates: Vec<CString>,
    pub arguments: Vec<CString>,
    pub env: Vec<&'a CStr>,
    /// Empty to stay where the keeper is.
    pub workdir: CString,
    /// None of them may be descriptor 0, 1 or 2 itself.
    pub stdio: [BorrowedFd<'a>; 3],
    pub cgroup: Option<BorrowedFd<'a>>,
}

/// For a program with only one thread.
pub struct Vfork {
    stack: Vec<u128>,
}

/// All that the child reads, and where it leaves its error.
struct Shared<'a> {
    process: &'a Process<'a>,
    arguments: Vec<*const c_char>,
    env: Vec<*const c_char>,
    error: Option<io::Error>,
}

impl Vfork {
    pub fn new() -> Vfork {
        Vfork { stack: vec![0; STACK_BYTES / size_of::<u128>()] }
    }

    /// The process leads a new process group.
    pub fn spawn(&mut self, process: &Process) -> io::Result<Pid> {
        let arguments = process.arguments.iter().map(|argument| argument.as_ptr()).chain([null()]).collect();
        let env = process.env.iter().map(|entry| entry.as_ptr()).chain([null()]).collect();
        let mut shared = Shared { process, arguments, env, error: None };
        let (top, flags) =
            (self.stack.as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD);
        // SAFETY: with CLONE_VFORK this thread, the only one, sleeps until the child has exec'd or exited, so
        // the child alone uses `shared` and the stack, which is aligned and grows down from `top`.
        let pid = unsafe { libc::clone(child, top.cast(), flags, (&raw mut shared).cast()) };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        shared.error.map_or(Ok(pid), |error| {
            _ = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
            Err(error)
        })
    }
}

extern "C" fn child(shared: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a `Shared`, and does not touch it until this has ended.
    let shared = unsafe { &mut *shared.cast::<Shared>() };
    shared.error = exec(shared).err();
    127
}

/// It shares the keeper's memory, so it makes only system calls, and allocates nothing.
fn exec(Shared { process, arguments, env, .. }: &Shared) -> io::Result<()> {
    let check = |result: c_int| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
    // SAFETY: these take only numbers, and the descriptors are borrowed, so they are open.
    unsafe {
        ALTERED_SIGNALS.into_iter().for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
        check(libc::setpgid(0, 0))?;
        (0..)
            .zip(process.stdio)
            .try_for_each(|(target, file)| check(libc::dup2(file.as_raw_fd(), target)))?;
    }
    // Before it runs, or what it forks first would escape the limit.
    process.cgroup.map(|members| rustix::io::write(members, b"0")).transpose()?;
    if !process.workdir.is_empty() {
        rustix::process::chdir(process.workdir.as_c_str())?;
    }
    let mut denied = None;
    for program in &process.candidates {
        // SAFETY: both lists end in null, and point to strings that `process` keeps alive.
        unsafe { libc::execve(program.as_ptr(), arguments.as_ptr(), env.as_ptr()) };
        let error = io::Error::last_os_error();
        match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENOTDIR) => {}
            Some(libc::EACCES) => denied = Some(error),
            _ => return Err(error),
        }
    }
    Err(denied.unwrap_or_else(|| io::Error::from_raw_os_error(libc::ENOENT)))
}
