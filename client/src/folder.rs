//! Which files of a folder are uploaded.

use std::path::{Path, PathBuf};

use gix_ignore::glob::Pattern;
use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::wildmatch::Mode;
use walkdir::{DirEntry, WalkDir};

/// The folder and what is in it, in order, but for what is hidden or named by a `.gitignore`.
///
/// Those above it count up to the top of its repository, or outside one up to `base`, the job's folder.
pub fn walk(folder: &Path, base: &Path) -> impl Iterator<Item = walkdir::Result<DirEntry>> {
    let top = folder.ancestors().find(|above| above.join(".git").exists()).unwrap_or(base);
    let mut rules: Vec<_> =
        folder.ancestors().skip(1).take_while(|above| above.starts_with(top)).map(Rules::of).collect();
    rules.reverse();
    let outer = rules.len();
    WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(move |entry| {
        let (path, is_dir) = (entry.path(), entry.file_type().is_dir());
        rules.truncate(outer + entry.depth());
        let is_ignored = rules.iter().rev().find_map(|rules| rules.ignore(path, is_dir)) == Some(true);
        rules.extend(is_dir.then(|| Rules::of(path)));
        entry.depth() == 0 || !is_ignored && !entry.file_name().as_encoded_bytes().starts_with(b".")
    })
}

/// Whether the folder has files, and none of them would be uploaded. `name` is relative to `base`.
pub fn is_emptied(name: &str, base: &Path) -> bool {
    let is_file = |entry: DirEntry| !entry.file_type().is_dir();
    let (Ok(folder), Ok(base)) = (base.join(name).canonicalize(), Path::new(".").join(base).canonicalize())
    else {
        return false;
    };
    !walk(&folder, &base).flatten().any(is_file) && WalkDir::new(&folder).into_iter().flatten().any(is_file)
}

/// One `.gitignore`.
struct Rules {
    folder: PathBuf,
    patterns: Vec<Pattern>,
}

impl Rules {
    fn of(folder: &Path) -> Rules {
        let mut bytes = std::fs::read(folder.join(".gitignore")).unwrap_or_default();
        // As git does, so that a CR at the very end is not part of a name.
        bytes.push(b'\n');
        Rules {
            folder: folder.into(),
            patterns: gix_ignore::parse(&bytes, false).map(|(pattern, ..)| pattern).collect(),
        }
    }

    /// `None` if no rule speaks of it.
    fn ignore(&self, path: &Path, is_dir: bool) -> Option<bool> {
        let inner = path.strip_prefix(&self.folder).ok()?.as_os_str().as_encoded_bytes();
        let name = inner.iter().rposition(|&byte| byte == b'/').map(|slash| slash + 1);
        let matches = |pattern: &&Pattern| {
            pattern.matches_repo_relative_path(
                inner.into(),
                name,
                Some(is_dir),
                Case::Sensitive,
                Mode::NO_MATCH_SLASH_LITERAL,
            )
        };
        self.patterns.iter().rev().find(matches).map(|pattern| !pattern.is_negative())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_rule_wins_in_a_repository_and_outside_one() {
        let base = tempfile::tempdir().unwrap();
        let folder = base.path().join("src");
        std::fs::create_dir_all(folder.join("data")).unwrap();
        std::fs::write(
            base.path().join(".gitignore"),
            b"\xef\xbb\xbf*.log\r\n# caf\xe9\r\nbuild\\\r\n*.csv\r\n",
        )
        .unwrap();
        std::fs::write(folder.join("data/.gitignore"), "!keep.csv\n{{x}}.key\n*.{csv,py}").unwrap();
        for name in ["a.log", "data/{{x}}.key", "data/keep.csv", "data/other.csv", "keep.csv", "main.py"] {
            std::fs::write(folder.join(name), "").unwrap();
        }
        let names =
            |base| walk(&folder, base).map(|entry| entry.unwrap().file_name().to_owned()).collect::<Vec<_>>();
        assert_eq!(names(base.path()), ["src", "data", "keep.csv", "main.py"]);
        std::fs::create_dir(base.path().join(".git")).unwrap();
        assert_eq!(names(&folder), ["src", "data", "keep.csv", "main.py"]);
    }
}
