//! One life of the executor: from registering until it leaves or is given up. A restart does not end it.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{Config, Controls};
use crate::leave;
use crate::restart::{Binary, Process, Restarts, Standstill};
use crate::sandbox::Sandbox;
use crate::saved::{self, Unpacker};
use crate::services::Services;
use crate::session::{Ended, Session};
use crate::task::Task;
use crate::work_dir::WorkDir;
use crate::worker::Worker;

/// What lasts from one life to the next.
pub struct Home {
    pub config: Arc<Config>,
    pub controls: Controls,
    pub work_dir: Arc<WorkDir>,
    pub sandbox: Arc<Sandbox>,
    /// If it is a program of its own.
    pub process: Option<Process>,
    /// The machine's uptime at which it leaves by itself.
    pub leave_at: Option<Duration>,
}

pub struct Life<'a> {
    home: &'a Home,
    worker: Arc<Worker>,
    session: Session,
}

impl<'a> Life<'a> {
    pub fn new(home: &'a Home) -> anyhow::Result<Self> {
        home.sandbox.lease().set(Duration::ZERO)?;
        Life::with(home, Services::new(&home.config, home.work_dir.clone(), home.sandbox.clone()), 0)
    }

    fn with(home: &'a Home, services: Services, restarts: u32) -> anyhow::Result<Self> {
        let services = Arc::new(services);
        let restarts = Restarts::new(services.clone(), home.controls.restart.clone(), restarts);
        let worker = Arc::new(Worker::new(services, restarts));
        let session = Session::new(home.config.clone(), home.controls.clone(), worker.clone())?;
        Ok(Life { home, worker, session })
    }

    /// Adopts the tasks of the binary that this one has replaced.
    pub fn restore(home: &'a Home, saved: saved::Life, unpacker: &Unpacker) -> anyhow::Result<Self> {
        let saved::Life { restarts, identity, services: saved, tasks } = saved;
        let mut services = Services::new(&home.config, home.work_dir.clone(), home.sandbox.clone());
        services.restore(saved, unpacker)?;
        let mut life = Life::with(home, services, restarts)?;
        tracing::info!(tasks = tasks.len(), "restarted");
        let services = life.worker.services.clone();
        let runs: Vec<_> =
            tasks.into_iter().filter_map(|task| Task::restore(task, &services, unpacker)).collect();
        // Peers may be calling already, and must find the tasks that they call about.
        if let Some(identity) = identity {
            life.session.restore(identity, unpacker)?;
        }
        runs.into_iter().for_each(|run| services.track(run));
        Ok(life)
    }

    pub async fn run(mut self) -> anyhow::Result<Ended> {
        let (worker, Home { config, controls, process, .. }) = (self.worker.clone(), self.home);
        let program = process.as_ref().map(|process| process.program.as_path());
        let ended = loop {
            // Once a restart is due, all the others are dropped. So no order comes and no report goes while it is saved.
            let (binary, standstill) = tokio::select! {
                ended = self.session.stay_connected() => break ended,
                () = leave::when_asked(&worker, controls, config.leave_grace) => break Ok(Ended::Left),
                never = worker.report_memory() => match never {},
                never = worker.clear_shelf() => match never {},
                never = worker.services.health.keep_checking(&worker.services.outbox) => match never {},
                due = worker.restarts.until_due(program) => due,
            };
            let Err(error) = self.restart(&binary, &standstill);
            worker.restarts.refuse(format!("cannot run {}: {error}", binary.path().display()));
        };
        worker.kill_all().await;
        ended
    }

    /// Returns only if it fails.
    fn restart(&self, binary: &Binary, standstill: &Standstill) -> io::Result<Infallible> {
        let Life { home: Home { config, controls, work_dir, sandbox, process, leave_at }, worker, session } =
            self;
        let packer = &standstill.roll_call.packer;
        let life = saved::Life {
            restarts: worker.restarts.status().finished + 1,
            identity: session.save(packer)?,
            services: worker.services.save(packer),
            tasks: std::mem::take(&mut standstill.roll_call.answers.lock()),
        };
        let (parcel, files) = packer.finish(saved::Executor {
            program: binary.path().as_os_str().as_encoded_bytes().into(),
            name: config.name.clone(),
            capacity: (&config.capacity).into(),
            gpus: config.gpus.clone(),
            leave_at_nanos: leave_at.map(saved::nanos),
            work_dir: work_dir.save(packer),
            sandbox: sandbox.save(),
            life,
            terminated: process.as_ref().map(|process| packer.file(&process.terminated)),
            interrupted: process.as_ref().map(|process| packer.file(&process.interrupted)),
        })?;
        if controls.leave.is_cancelled() {
            return Err(io::Error::other("it is leaving"));
        }
        binary.exec(&parcel, &files)
    }
}
