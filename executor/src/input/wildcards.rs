//! Expands a glob on disk. The library's own walk panics on a name that is not UTF-8, or passes over it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use gangway_common::limits;
use glob::{MatchOptions, Pattern};
use walkdir::{DirEntry, WalkDir};

use crate::output::{MANIFEST, check_whole};

pub const AS_IN_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };
/// Enough for callers to see that a limit is passed.
pub const MOST_MATCHES: usize = 2 * limits::INPUT_FILES;

/// In order of name.
pub fn glob(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    // So that a name with brackets in it can be given as it is.
    if folder.join(pattern).is_file() {
        return Ok(vec![folder.join(pattern)]);
    }
    let mut paths = vec![folder.to_owned()];
    let mut parts = Path::new(pattern).iter().peekable();
    while let Some(part) = parts.next() {
        let mut next = Vec::new();
        for path in paths.iter().filter(|path| path.is_dir() || part == "/") {
            expand(path, &part.to_string_lossy(), parts.peek().is_none(), &mut next)?;
        }
        paths = next;
    }
    // The manifest of an `output` folder is no more data than a hidden file is.
    paths.retain(|path| !path.ends_with(MANIFEST) && (!pattern.ends_with('/') || path.is_dir()));
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// A glob that takes the parts of an `output` folder must find them as their stage left them. A part that is
/// asked for by its name is taken as it is.
pub fn check_results<'a>(pattern: &str, found: impl Iterator<Item = &'a Path>) -> Result<(), String> {
    let last = pattern.rsplit('/').next().unwrap_or_default();
    match Pattern::new(last) {
        Ok(names) if Pattern::escape(last) != last => check_whole(found, |name| names.matches(name)),
        _ => Ok(()),
    }
}

fn expand(folder: &Path, part: &str, is_last: bool, found: &mut Vec<PathBuf>) -> Result<(), String> {
    if Pattern::escape(part) == part {
        found.extend(Some(folder.join(part)).filter(|path| path.symlink_metadata().is_ok()));
        return Ok(());
    }
    let (walk, names) = match part {
        "**" => (WalkDir::new(folder).min_depth(is_last.into()).follow_links(true), "*"),
        _ => (WalkDir::new(folder).min_depth(1).max_depth(1), part),
    };
    let names = Pattern::new(names).map_err(|error| error.to_string())?;
    let matches = |entry: &DirEntry| {
        entry.depth() == 0 || names.matches_with(&entry.file_name().to_string_lossy(), AS_IN_A_SHELL)
    };
    for entry in walk.into_iter().filter_entry(matches) {
        match entry {
            _ if found.len() == MOST_MATCHES => return Err(format!("`{part}` matches too many files")),
            Ok(entry) => found.extend(Some(entry.into_path()).filter(|path| is_last || path.is_dir())),
            // A link back up, or one to nothing, has nothing more below it.
            Err(error) if error.io_error().is_none_or(|error| error.kind() == ErrorKind::NotFound) => {}
            Err(error) => return Err(error.to_string()),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn matches_as_a_shell_does_whatever_else_is_in_the_folder() {
        let folder = tempfile::tempdir().unwrap();
        for name in
            [&b"a.txt"[..], b"caf\xe9.doc", b".cache-1", b"d/b.txt", b"d/e/c.txt", b".git/x.txt", b"[1]"]
        {
            let path = folder.path().join(OsStr::from_bytes(name));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        std::os::unix::fs::symlink("..", folder.path().join("d/e/up")).unwrap();
        let whole = format!("{}/d/?.txt", folder.path().display());
        for (pattern, expected) in [
            ("*.txt", "a.txt"),
            ("*.doc", "caf\u{fffd}.doc"),
            (".cache-*", ".cache-1"),
            ("**/*.txt", "a.txt d/b.txt d/e/c.txt"),
            ("*/", "d"),
            ("d/**", "d/b.txt d/e d/e/c.txt"),
            ("./*/e/[b-d].txt", "d/e/c.txt"),
            ("[1]", "[1]"),
            ("a.txt/*", ""),
            ("none/*", ""),
            (&whole, "d/b.txt"),
        ] {
            let found = glob(folder.path(), pattern).unwrap();
            let names: Vec<_> =
                found.iter().map(|path| path.strip_prefix(&folder).unwrap().to_string_lossy()).collect();
            assert_eq!(names.join(" "), expected, "{pattern}");
        }
    }
}
