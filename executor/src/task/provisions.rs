//! What has to be in place before a task's process starts.

use gangway_common::GPU;

use super::Task;
use crate::artifacts::PrivateFolder;
use crate::gpus::{self, Gpu};
use crate::secrets;

#[derive(Default)]
pub struct Provisions {
    pub folder: Option<PrivateFolder>,
    pub secrets: Vec<(String, String)>,
    pub visible_gpus: String,
    gpus: Vec<Gpu>,
    pub failure: Option<String>,
}

/// `tasks` are one blocking task, or a gang's members here in the order of their stages and ranks.
pub async fn provide(tasks: &mut [Task]) {
    let needs = |task: &Task| task.stage().resources.of(GPU);
    let mut taken = match (tasks.first(), tasks.iter().map(needs).sum()) {
        (Some(first), total @ 1..) => first.services.gpus.take(total).await,
        _ => Vec::new(),
    };
    let shares_a_list = |one: &Task, next: &Task| one.id.task.stage == next.id.task.stage && one.stage().gang;
    for group in tasks.chunk_by_mut(shares_a_list) {
        let all = &taken[..group.iter().map(needs).sum::<u32>() as usize];
        let shared = gpus::can_share_a_list(all).then(|| gpus::list(all));
        for task in group {
            task.provisions.gpus = taken.drain(..needs(task) as usize).collect();
            task.provisions.visible_gpus =
                shared.clone().unwrap_or_else(|| gpus::list(&task.provisions.gpus));
        }
    }
    for task in tasks {
        task.provisions.failure = task.fetch_provisions().await.err();
        if task.provisions.failure.is_some() {
            return;
        }
    }
}

impl Task {
    async fn fetch_provisions(&mut self) -> Result<(), String> {
        let look_up =
            |name: &String| Ok((name.clone(), secrets::look_up(name, self.services.secrets_dir.as_deref())?));
        self.provisions.secrets = self.stage().secrets.iter().map(look_up).collect::<Result<_, String>>()?;
        if !self.artifacts.is_empty() {
            let folder = Box::pin(self.services.cache.assemble(std::mem::take(&mut self.artifacts))).await?;
            if !folder.root().join(&self.stage().subfolder).is_dir() {
                return Err(format!(
                    "its artifacts have no folder `{}` for `workdir`",
                    self.stage().subfolder
                ));
            }
            self.provisions.folder = Some(folder);
        }
        Ok(())
    }
}
