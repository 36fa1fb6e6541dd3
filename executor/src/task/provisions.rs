//! What has to be in place before a task's process starts.

use std::io;
use std::path::PathBuf;

use gangway_common::GPU;
use gangway_common::plan::{Artifact, Stage};

use super::assignment::Assignment;
use crate::artifacts::PrivateFolder;
use crate::gpus::{self, Gpu};
use crate::saved::{self, Packer, Unpacker};
use crate::secrets;
use crate::services::Services;

#[derive(Default)]
pub struct Provisions {
    /// Until they are in `folder`.
    artifacts: Vec<Artifact>,
    pub folder: Option<PrivateFolder>,
    pub secrets: Vec<(String, String)>,
    pub visible_gpus: String,
    gpus: Vec<Gpu>,
    pub failure: Option<String>,
}

type Needy<'a> = (&'a Assignment, &'a mut Provisions);

pub async fn provide(mut tasks: Vec<Needy<'_>>) {
    let needs = |(task, _): &Needy| task.stage().resources.of(GPU);
    let mut taken = match (tasks.first(), tasks.iter().map(needs).sum()) {
        (Some((first, _)), total @ 1..) => first.services.gpus.take(total).await,
        _ => Vec::new(),
    };
    let shares_a_list =
        |(one, _): &Needy, (next, _): &Needy| one.id.task.stage == next.id.task.stage && one.stage().gang;
    for group in tasks.chunk_by_mut(shares_a_list) {
        let all = &taken[..group.iter().map(needs).sum::<u32>() as usize];
        let shared = gpus::can_share_a_list(all).then(|| gpus::list(all));
        for task in group {
            task.1.gpus = taken.drain(..needs(task) as usize).collect();
            task.1.visible_gpus = shared.clone().unwrap_or_else(|| gpus::list(&task.1.gpus));
        }
    }
    for (task, provisions) in tasks {
        provisions.failure = provisions.fetch(task.stage(), &task.services).await.err();
        if provisions.failure.is_some() {
            return;
        }
    }
}

impl Provisions {
    pub fn wanted(artifacts: Vec<Artifact>) -> Provisions {
        Provisions { artifacts, ..Provisions::default() }
    }

    async fn fetch(&mut self, stage: &Stage, services: &Services) -> Result<(), String> {
        let look_up =
            |name: &String| Ok((name.clone(), secrets::look_up(name, services.secrets_dir.as_deref())?));
        self.secrets = stage.secrets.iter().map(look_up).collect::<Result<_, String>>()?;
        if !self.artifacts.is_empty() {
            let folder = Box::pin(services.cache.assemble(std::mem::take(&mut self.artifacts))).await?;
            if !folder.root().join(&stage.subfolder).is_dir() {
                return Err(format!("its artifacts have no folder `{}` for `workdir`", stage.subfolder));
            }
            self.folder = Some(folder);
        }
        Ok(())
    }

    pub fn workdir(&self, stage: &Stage) -> String {
        let private = self
            .folder
            .as_ref()
            .map(|folder| folder.root().join(&stage.subfolder).components().collect::<PathBuf>());
        private.map_or_else(|| stage.workdir.clone(), |path| path.to_string_lossy().into_owned())
    }

    pub fn save(&self, packer: &Packer) -> saved::Provisions {
        // The rest is needed only until the spawn.
        let Provisions { folder, gpus, artifacts: _, secrets: _, visible_gpus: _, failure: _ } = self;
        saved::Provisions {
            folder: folder.as_ref().map(|folder| folder.save(packer)),
            gpus: gpus.iter().map(Gpu::position).collect(),
        }
    }

    pub fn restore(
        saved: saved::Provisions,
        services: &Services,
        unpacker: &Unpacker,
    ) -> io::Result<Provisions> {
        let saved::Provisions { folder, gpus } = saved;
        Ok(Provisions {
            folder: folder.map(|folder| services.cache.restore_folder(folder, unpacker)).transpose()?,
            gpus: gpus.into_iter().map(|position| services.gpus.take_again(position)).collect(),
            ..Provisions::default()
        })
    }
}
