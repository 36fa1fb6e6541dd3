//! The file that a `run` string is run from.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use parking_lot::Mutex;

use crate::work_dir::WorkDir;

/// As flags, since in `SHELLOPTS` and `BASHOPTS` they would reach the scripts that this one starts.
const BASH_FLAGS: [&str; 5] = ["-e", "-o", "pipefail", "-O", "inherit_errexit"];

/// Found on the executor's own PATH, since a stage may set another.
static BASH: LazyLock<String> = LazyLock::new(|| {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).map(|folder| folder.join("bash")).find(|bash| bash.is_file());
    found.unwrap_or(PathBuf::from("/bin/bash")).to_string_lossy().into_owned()
});

/// All tasks of a stage share it. It is deleted when it is dropped.
pub struct ScriptFile {
    path: PathBuf,
    /// So that tasks which start together write it once.
    writing: Mutex<()>,
}

impl ScriptFile {
    /// It is named for its stage, since interpreters put the name in their messages.
    pub fn new(work_dir: &WorkDir, stage: &str) -> ScriptFile {
        let stage = stage.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let name = format!("{stage}-{}", gangway_proto::access::random_id());
        ScriptFile::at(work_dir.scripts.join(name))
    }

    /// Takes charge of one that is already there.
    pub fn at(path: PathBuf) -> ScriptFile {
        ScriptFile { path, writing: Mutex::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes it unless it already holds `text`. A task may have changed it, or a cleaner deleted it.
    pub fn keep(&self, text: &str, work_dir: &WorkDir) -> io::Result<()> {
        let is_whole = || fs::read(&self.path).is_ok_and(|found| found == text.as_bytes());
        if is_whole() {
            return Ok(());
        }
        let _writing = self.writing.lock();
        if is_whole() {
            return Ok(());
        }
        // Beside it, since tasks that are running still read the old one.
        let mut builder = tempfile::Builder::new();
        builder.permissions(Permissions::from_mode(0o500));
        let mut file = work_dir.make(|| builder.tempfile_in(&work_dir.scripts))?;
        file.write_all(text.as_bytes())?;
        Ok(file.into_temp_path().persist(&self.path)?)
    }

    /// The interpreter is started by name, so the file need not be on a disk that lets programs run.
    pub fn command_line(&self, text: &str) -> Vec<String> {
        let words =
            interpreter(text).unwrap_or_else(|| [BASH.as_str()].into_iter().chain(BASH_FLAGS).collect());
        words.into_iter().map(String::from).chain([self.path.to_string_lossy().into_owned()]).collect()
    }
}

impl Drop for ScriptFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// Reads a `#!` line as Linux does: a program, and then all the rest as one argument.
fn interpreter(text: &str) -> Option<Vec<&str>> {
    const BLANKS: [char; 2] = [' ', '\t'];
    let line = text.strip_prefix("#!")?.split('\n').next()?.trim_matches(BLANKS);
    Some(line.splitn(2, BLANKS).map(|word| word.trim_start_matches(BLANKS)).collect())
}
