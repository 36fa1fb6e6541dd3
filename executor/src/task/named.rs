//! The files of a task's materialized named inputs, and whether a host's cleaner has taken one.
//!
//! They are kept young, so that a cleaner which goes by age leaves them. A task may delete its own, so a missing
//! one proves nothing, unless an empty file beside them has gone too.

use std::convert::Infallible;
use std::fs::{File, FileTimes};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::assignment::Assignment;
use crate::exchange::ScratchFile;
use crate::off_loop::off_loop;
use crate::saved::{self, Packer, Unpacker};

const LOOKS: Duration = Duration::from_secs(2);
const OLDEST: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct NamedInputs {
    /// Each with its variable, which is needed only until the spawn.
    pub files: Vec<(String, ScratchFile)>,
    pub bait: Option<ScratchFile>,
}

impl NamedInputs {
    pub fn check(&self) -> Result<(), String> {
        let is_gone = |file: &ScratchFile| matches!(file.path().and_then(Path::try_exists), Ok(false));
        if self.bait.as_ref().is_some_and(is_gone) && self.files.iter().any(|(_, file)| is_gone(file)) {
            return Err("a cleaner on its executor deleted the file of a named input".into());
        }
        Ok(())
    }

    pub async fn keep_young(&self) -> Infallible {
        let files = self.files.iter().map(|(_, file)| file).chain(&self.bait);
        let paths: Vec<PathBuf> = files.flat_map(ScratchFile::path).map(Into::into).collect();
        loop {
            tokio::time::sleep(LOOKS).await;
            for path in paths.clone() {
                _ = off_loop(move || renew(&path)).await;
            }
        }
    }

    pub fn save(&self, packer: &Packer) -> saved::NamedInputs {
        let NamedInputs { files, bait } = self;
        let files = files.iter().map(|(_, file)| file.save(packer)).collect();
        saved::NamedInputs { files, bait: bait.as_ref().map(|bait| bait.save(packer)) }
    }

    pub fn restore(
        saved: saved::NamedInputs,
        task: &Assignment,
        unpacker: &Unpacker,
    ) -> io::Result<NamedInputs> {
        let saved::NamedInputs { files, bait } = saved;
        let restore = |file| task.services.exchange.stores.restore_scratch_file(task.id.job, file, unpacker);
        let files =
            files.into_iter().map(|file| Ok((String::new(), restore(file)?))).collect::<io::Result<_>>()?;
        Ok(NamedInputs { files, bait: bait.map(restore).transpose()? })
    }
}

fn renew(path: &Path) -> io::Result<()> {
    let now = SystemTime::now();
    if path.metadata()?.modified()? < now - OLDEST {
        File::open(path)?.set_times(FileTimes::new().set_accessed(now).set_modified(now))?;
    }
    Ok(())
}
