//! Finds the files that a glob names.

use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gangway_common::plan::{is_object_uri, is_uri};
use gangway_common::questions::Origin;

use super::Found;
use super::wildcards::{check_results, glob};

/// Where a relative path is looked for.
pub struct Folders {
    /// Where tasks run among their artifacts, if they have any. It comes first.
    pub artifacts: Option<PathBuf>,
    pub job: PathBuf,
}

impl Folders {
    /// Files only.
    pub fn find(&self, pattern: &str) -> Result<Vec<Found>, String> {
        if is_object_uri(pattern) {
            let found = gangway_objects::wait(super::objects::find(pattern))?;
            return check_results(pattern, found.iter().map(|found| &*found.path)).map(|()| found);
        }
        let (among_artifacts, paths) = self.matches(pattern, Path::is_file)?;
        let describe = |path: PathBuf| {
            let origin = match among_artifacts.and_then(|folder| path.strip_prefix(folder).ok()) {
                Some(inner) => Origin::Artifact(inner.as_os_str().as_bytes().into()),
                None => {
                    let metadata = path
                        .metadata()
                        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
                    Origin::Path {
                        path: path.as_os_str().as_bytes().into(),
                        modified_nanos: modified_nanos(&metadata),
                    }
                }
            };
            Ok(Found { origin, path })
        };
        paths.into_iter().map(describe).collect()
    }

    /// At least one path, in order of name, after the artifacts' folder if that is where they are.
    pub(super) fn matches(
        &self,
        pattern: &str,
        wanted: fn(&Path) -> bool,
    ) -> Result<(Option<&Path>, Vec<PathBuf>), String> {
        let artifacts =
            self.artifacts.as_deref().filter(|_| !pattern.starts_with(['/']) && !pattern.starts_with(".."));
        for (among_artifacts, folder) in
            artifacts.map(|folder| (Some(folder), folder)).into_iter().chain([(None, &*self.job)])
        {
            let mut paths = glob(folder, pattern)?;
            // A link that leads nowhere is kept, so that it is reported.
            paths.retain(|path| wanted(path) || !path.exists());
            if !paths.is_empty() {
                check_results(pattern, paths.iter().map(PathBuf::as_path))?;
                return Ok((among_artifacts, paths));
            }
        }
        let (job, also) =
            (self.job.display(), if artifacts.is_some() { "among the artifacts or " } else { "" });
        Err(match self.job.join(pattern) {
            _ if artifacts.is_none() && !self.job.is_dir() => {
                format!(
                    "there is no folder {job}; set `workdir` to one that every executor has, or use `artifacts`"
                )
            }
            _ if pattern.contains('{') => {
                format!("{pattern} matches no file in {job}; braces are not expanded, so list each pattern")
            }
            whole if whole.exists() && !whole.is_dir() || pattern.starts_with("/dev/fd/") => {
                format!("{pattern} is not a regular file; to send what a pipe gives, use `-` for stdin")
            }
            whole if whole.is_dir() => {
                format!("{pattern} matches no file in {job}; for a folder's files, add /*")
            }
            _ => format!("{pattern} matches no file {also}in {job}"),
        })
    }
}

/// All that a pattern names now, which may be nothing. For objects those are URIs.
pub fn real_paths(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    if is_object_uri(pattern) {
        let uris = gangway_objects::wait(super::objects::list(pattern, false))
            .map_err(|error| format!("{pattern}: {error}"))?;
        return Ok(uris.into_iter().map(PathBuf::from).collect());
    }
    let paths = if is_uri(pattern) { Vec::new() } else { glob(folder, pattern)? };
    Ok(paths.into_iter().filter_map(|path| path.canonicalize().ok()).collect())
}

pub(super) fn modified_nanos(metadata: &Metadata) -> i64 {
    metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec())
}
