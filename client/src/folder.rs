//! Which files of a folder are uploaded.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use walkdir::{DirEntry, WalkDir};

/// The folder and what is in it, in order, but for what is hidden or named by a `.gitignore`.
///
/// Those above it count up to the top of its repository, or outside one up to `base`, the job's folder.
pub fn walk(folder: &Path, base: &Path) -> impl Iterator<Item = walkdir::Result<DirEntry>> {
    let top = folder.ancestors().find(|above| above.join(".git").exists()).unwrap_or(base);
    let mut rules: Vec<_> =
        folder.ancestors().skip(1).take_while(|above| above.starts_with(top)).map(rules_in).collect();
    rules.reverse();
    let outer = rules.len();
    WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(move |entry| {
        let (path, is_dir) = (entry.path(), entry.file_type().is_dir());
        rules.truncate(outer + entry.depth());
        let nearest =
            rules.iter().rev().map(|rules| rules.matched(path, is_dir)).find(|found| !found.is_none());
        let is_ignored = nearest.is_some_and(|found| found.is_ignore());
        rules.extend(is_dir.then(|| rules_in(path)));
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

/// As in git, a line that makes no sense matches nothing.
fn rules_in(folder: &Path) -> Gitignore {
    let mut builder = GitignoreBuilder::new(folder);
    let bytes = std::fs::read(folder.join(".gitignore")).unwrap_or_default();
    for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
        // To git a brace is only a character.
        let literal = |line: &str, brace: char| {
            line.replace(&format!("\\{brace}"), &brace.to_string()).replace(brace, &format!("\\{brace}"))
        };
        _ = builder.add_line(None, &literal(&literal(line, '{'), '}'));
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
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
