//! How this process came to be: by which path, and with what from the binary that it has replaced.

use std::ffi::{OsStr, OsString, c_int};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gangway_common::Amounts;
use libc::{SIGINT, SIGTERM, SIGUSR2};
use prost::Message;
use rustix::io::{FdFlags, fcntl_setfd};

use crate::config::Controls;
use crate::saved::{self, Parcel, Unpacker};

/// Holds `PID:DESCRIPTOR`, so that a child which inherits it does not take it for its own.
pub const STATE_VARIABLE: &str = "GANGWAY_RESTART_STATE";
/// Between the `exec` and the new binary's handlers, these would kill the executor and so its tasks.
const HELD_SIGNALS: [c_int; 3] = [SIGTERM, SIGINT, SIGUSR2];

pub struct Startup {
    /// With no link followed, since an upgrade may repoint one.
    program: PathBuf,
    inherited: Option<(saved::Executor, Unpacker)>,
    /// For each of [`HELD_SIGNALS`], whether it has come since the restart.
    signalled: [Arc<AtomicBool>; 3],
}

impl Startup {
    /// Call it once, before the program has a second thread or a child.
    pub fn take() -> io::Result<Startup> {
        let signalled: [Arc<AtomicBool>; 3] = Default::default();
        let variable = std::env::var(STATE_VARIABLE).unwrap_or_default();
        let Some(state) = variable.strip_prefix(&format!("{}:", std::process::id())) else {
            let program = std::path::absolute(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()))?;
            return Ok(Startup { program, inherited: None, signalled });
        };
        for (signal, flag) in HELD_SIGNALS.into_iter().zip(&signalled) {
            signal_hook::flag::register(signal, flag.clone())?;
        }
        mask_signals(libc::SIG_UNBLOCK);
        let mut bytes = Vec::new();
        File::from(own(state.parse().map_err(io::Error::other)?)?).read_to_end(&mut bytes)?;
        let Parcel { mut executor, descriptors, paths, shared } = Parcel::decode(&*bytes)?;
        let files = descriptors.into_iter().map(own).collect::<io::Result<_>>()?;
        let program = OsString::from_vec(std::mem::take(&mut executor.program)).into();
        Ok(Startup { program, inherited: Some((executor, Unpacker::new(files, paths, shared))), signalled })
    }

    /// After a restart: its capacity and the ids of its GPUs, which running tasks rely on.
    pub fn offer(&self) -> Option<(Amounts, Vec<String>)> {
        self.inherited.as_ref().map(|(executor, _)| (executor.capacity.clone().into(), executor.gpus.clone()))
    }

    /// Acts on the signals that came before `controls` heard them. Gives the program, and what was inherited.
    pub(crate) fn finish(
        self,
        controls: &Controls,
    ) -> io::Result<(Process, Option<(saved::Executor, Unpacker)>)> {
        let process =
            Process { program: self.program, terminated: trace(SIGTERM)?, interrupted: trace(SIGINT)? };
        let [mut terminated, mut interrupted, asked_again] =
            self.signalled.each_ref().map(|flag| flag.load(Ordering::Relaxed));
        if let Some((executor, unpacker)) = &self.inherited {
            terminated |= has_come(executor.terminated, unpacker);
            interrupted |= has_come(executor.interrupted, unpacker);
        }
        if terminated {
            controls.leave.cancel();
        }
        if interrupted {
            controls.stop.cancel();
        }
        if asked_again {
            controls.restart.notify_one();
        }
        Ok((process, self.inherited))
    }
}

/// What an executor that is a program of its own needs in order to restart.
pub struct Process {
    /// The path that it was started by.
    pub program: PathBuf,
    /// Any thread can take a signal until the `exec` ends it. So the handlers write here, for the next binary to read.
    pub terminated: UnixStream,
    pub interrupted: UnixStream,
}

fn trace(signal: c_int) -> io::Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    signal_hook::low_level::pipe::register(signal, writer)?;
    Ok(reader)
}

fn has_come(trace: Option<saved::File>, unpacker: &Unpacker) -> bool {
    let reader = trace.and_then(|trace| unpacker.file(trace).ok()).map(UnixStream::from);
    reader.is_some_and(|mut reader| reader.read(&mut [0]).is_ok_and(|bytes| bytes > 0))
}

#[allow(unsafe_code)]
fn own(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the binary before this one left it open for us, and names each descriptor once.
    let file = unsafe { OwnedFd::from_raw_fd(descriptor) };
    fcntl_setfd(&file, FdFlags::CLOEXEC)?;
    Ok(file)
}

/// Keeps [`HELD_SIGNALS`] waiting across an `exec` by this thread. It is dropped only if that fails.
pub struct HeldSignals(());

pub fn hold_signals() -> HeldSignals {
    mask_signals(libc::SIG_BLOCK);
    HeldSignals(())
}

impl Drop for HeldSignals {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        mask_signals(libc::SIG_UNBLOCK);
        // SAFETY: it takes only numbers. The standard library's `exec` has made SIGPIPE fatal, which Rust otherwise ignores.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    }
}

#[allow(unsafe_code)]
fn mask_signals(how: c_int) {
    // SAFETY: the set is plain numbers, and outlives the calls. rustix has no stable call for a thread's mask.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        HELD_SIGNALS.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
    }
}
