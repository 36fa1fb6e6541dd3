//! The keeper process itself.

mod consumers;
mod link;
mod meter;
mod spawn;
mod vfork;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use gangway_proto::time::uptime;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, getpid, getrlimit, setrlimit};

use self::consumers::Consumers;
use self::link::Link;
use self::meter::Meter;
use self::spawn::{Files, Spawner, read_closed};
use super::cgroup::Limit;
use super::exit::{End, Exit};
use super::wire::{Command, News, Spawn, Whole};
use super::{lease, tree};

/// How long processes that outlive the command get to finish by themselves.
const LINGER: Duration = Duration::from_secs(1);
/// How much longer [`Consumers`] get, and how often they are looked for.
const CONSUMING: Duration = Duration::from_secs(600);
const CONSUMING_STEP: Duration = Duration::from_millis(200);
/// How often a lapsed lease is read again, and a tree that is being killed is swept.
const RECHECK: Duration = Duration::from_millis(20);

/// A task that ends this soon has its output read by the keeper, which spares the executor all its pipes.
const QUICK: Duration = Duration::from_millis(4);
/// A task that ends this soon is not worth the cost of a look at it.
const BRIEF: Duration = Duration::from_millis(20);

pub fn run() -> io::Result<()> {
    _ = rustix::thread::set_name(c"gangway-keeper");
    rustix::process::setsid()?;
    rustix::process::set_child_subreaper(Some(getpid()))?;
    if let Some(open_files) = std::env::args().nth(1).and_then(|limit| limit.parse().ok()) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(open_files), ..getrlimit(Resource::Nofile) })?;
    }
    let (mut link, mut spawner) = (Link::new()?, Spawner::new()?);
    loop {
        let (spawn, files) = match link.receive()? {
            (Some(Command::Spawn(spawn)), files) => (spawn, files),
            (Some(Command::Check(())), _) => {
                link.send(News::Signalled(link.is_signalled()), &[])?;
                continue;
            }
            _ => continue,
        };
        match Task::supervise(&mut link, &mut spawner, spawn, files) {
            Ok(last) => link.send(last, &[])?,
            Err(error) => {
                kill_all();
                return Err(error);
            }
        }
    }
}

fn kill_all() {
    while !matches!(rustix::process::wait(WaitOptions::NOHANG), Err(Errno::CHILD)) {
        if tree::signal(None, Signal::KILL) > 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

struct Task {
    spawn: Spawn,
    /// The command's process, which leads a process group, until it has been reaped.
    leader: Option<Pid>,
    paused: bool,
    frozen: bool,
    lease: Duration,
    ran: Duration,
    /// The first of the command's own end and whatever made the keeper end it.
    end: Option<End>,
    /// What made the keeper end it, if the command had exited by then.
    cut_short: Option<End>,
    consumers: Consumers,
    /// How long they have been waited for.
    consumed: Duration,
    terminate_at: Option<Duration>,
    kill_at: Option<Duration>,
    strays: usize,
    meter: Meter,
    limit: Option<Limit>,
}

impl Task {
    fn supervise(
        link: &mut Link,
        spawner: &mut Spawner,
        spawn: Spawn,
        files: Vec<OwnedFd>,
    ) -> io::Result<News> {
        let (mut files, writers) = Files::sort(&spawn, files)?;
        link.inputs = writers;
        let mut task = Task {
            spawn,
            leader: None,
            paused: false,
            frozen: false,
            lease: Duration::ZERO,
            ran: Duration::ZERO,
            end: None,
            cut_short: None,
            consumers: Consumers::new(&link.inputs),
            consumed: Duration::ZERO,
            terminate_at: None,
            kill_at: None,
            strays: 0,
            meter: Meter::default(),
            limit: None,
        };
        // An order that was long on its way can be for a task that already runs elsewhere.
        while task.end.is_none() && task.lease_has_lapsed(uptime())? {
            task.obey(link.wait(Some(RECHECK))?);
        }
        if task.end.is_none() {
            match spawner.spawn(&task.spawn, &mut files) {
                Ok((leader, limit)) => (task.leader, task.limit) = (Some(leader), limit),
                Err(cause) => task.end = Some(End::NotStarted(cause)),
            }
        }
        let (mut now, mut streams) = (uptime(), Some(files.take_streams()));
        let held_until = if task.spawn.streams { now } else { now + QUICK };
        while task.leader.is_some() || task.reap(now)? {
            if let Some(streams) = streams.take_if(|_| held_until <= now) {
                link.send(News::Streams(()), &streams)?;
            }
            let timeout = task.act(now)?.into_iter().chain(streams.as_ref().map(|_| held_until - now)).min();
            let command = link.wait(timeout)?;
            let before = std::mem::replace(&mut now, uptime());
            if !task.frozen && task.end.is_none() {
                task.ran += now - before;
            }
            if let Some(leader) = task.leader.filter(|_| task.ran >= BRIEF) {
                task.meter.inspect(leader);
            }
            if !task.reap(now)? {
                break;
            }
            // Its result no longer counts, but it has probably had the signal too, and may be saving its state.
            if link.is_signalled() {
                task.terminate_at.get_or_insert(now.saturating_add(task.spawn.kill_grace()));
            }
            task.obey(command);
        }
        link.inputs.clear();
        let end = if task.is_out_of_memory() { End::OutOfMemory } else { task.end.unwrap_or(End::Stopped) };
        let (Meter { usage, handling, .. }, signalled) = (task.meter, link.is_signalled());
        let exit = Exit { end, ran: task.ran, strays: task.strays, usage, signalled, handling };
        if let Some(streams) = streams {
            if !task.spawn.streams
                && let Some([stdout, stderr]) = read_closed(&streams)?
            {
                return Ok(News::Whole(Whole { exit: exit.into(), stdout, stderr }));
            }
            link.send(News::Streams(()), &streams)?;
        }
        Ok(News::Exit(exit.into()))
    }

    fn is_out_of_memory(&self) -> bool {
        self.limit.as_ref().is_some_and(Limit::has_killed)
    }

    fn obey(&mut self, command: Option<Command>) {
        match command {
            Some(Command::Stop(())) => self.terminate(End::Stopped),
            Some(Command::Pause(())) => self.paused = true,
            Some(Command::Resume(())) => self.paused = false,
            Some(Command::Spawn(_) | Command::CloseInput(_) | Command::Check(())) | None => {}
        }
    }

    fn terminate(&mut self, cause: End) {
        if self.end.is_none() { &mut self.end } else { &mut self.cut_short }.get_or_insert(cause);
        self.terminate_at = Some(Duration::ZERO);
    }

    fn is_due_to_terminate(&self, now: Duration) -> bool {
        self.kill_at.is_none() && self.terminate_at.is_some_and(|at| at <= now)
    }

    /// To end them would lose data, so then the command's exit code cannot stand.
    fn wait_for_consumers(&mut self, now: Duration) {
        let is_late = self.spawn.time_limit().is_some_and(|limit| self.ran + LINGER + self.consumed >= limit);
        match self.cut_short.take() {
            Some(cause) => self.end = Some(cause),
            None if is_late => self.end = Some(End::TimeLimit),
            None if self.consumed >= CONSUMING => self.end = Some(End::Unfinished(CONSUMING)),
            None => {
                self.consumed += if self.frozen { Duration::ZERO } else { CONSUMING_STEP };
                self.terminate_at = Some(now + CONSUMING_STEP);
            }
        }
    }

    /// Returns whether any process is left.
    fn reap(&mut self, now: Duration) -> io::Result<bool> {
        loop {
            match self.meter.reap().map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO)) {
                Ok(Some((pid, status))) if self.leader == Some(pid) => {
                    self.leader = None;
                    self.terminate_at.get_or_insert(now + LINGER);
                    let end = status.code().map(End::Code).or(status.signal().map(End::Signal));
                    self.end = self.end.take().or(end);
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return Ok(true),
                Err(Errno::CHILD) => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn lease_has_lapsed(&mut self, now: Duration) -> io::Result<bool> {
        if self.lease <= now {
            self.lease = lease::read(io::stdout())?;
        }
        Ok(self.lease <= now)
    }

    /// Sends the signals that are due. Returns how long until more may be.
    fn act(&mut self, now: Duration) -> io::Result<Option<Duration>> {
        let time_left = self
            .spawn
            .time_limit()
            .filter(|_| self.end.is_none())
            .map(|limit| limit.saturating_sub(self.ran));
        if time_left == Some(Duration::ZERO) {
            self.terminate(End::TimeLimit);
        }
        let (sampled, next_sample) = self.meter.sample(now);
        // The kernel may have killed only one process, for which the others would wait.
        if sampled && self.is_out_of_memory() {
            self.terminate(End::OutOfMemory);
        }
        let has_exited = matches!(self.end, Some(End::Code(_)));
        if has_exited && self.is_due_to_terminate(now) && self.consumers.are_at_work() {
            self.wait_for_consumers(now);
        }
        if self.is_due_to_terminate(now) {
            let ended = tree::signal(self.leader, Signal::TERM);
            self.strays = if self.leader.is_none() { ended } else { 0 };
            self.kill_at = Some(now.saturating_add(self.spawn.kill_grace()));
        }
        if self.kill_at.is_some_and(|at| at <= now) {
            tree::signal(self.leader, Signal::KILL);
            return Ok(Some(RECHECK));
        }
        let lapsed = self.spawn.fenced && self.lease_has_lapsed(now)?;
        let frozen = lapsed || self.paused && self.kill_at.is_none();
        match (std::mem::replace(&mut self.frozen, frozen), frozen) {
            (false, true) => tree::freeze(self.leader),
            (true, false) => _ = tree::signal(self.leader, Signal::CONT),
            _ => {}
        }
        let waits = [
            (!frozen).then_some(next_sample),
            time_left.filter(|_| !frozen && self.end.is_none()),
            self.kill_at.or(self.terminate_at).map(|at| at.saturating_sub(now)),
            self.spawn.fenced.then(|| if lapsed { RECHECK } else { self.lease - now }),
        ];
        Ok(waits.into_iter().flatten().min())
    }
}
