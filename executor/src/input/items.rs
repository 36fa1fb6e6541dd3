//! The items of `each`.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use gangway_common::limits;
use gangway_common::plan::is_object_uri;

use super::opened::Opened;
use super::wildcards::check_results;
use super::{Folders, Found, name_of};
use crate::compression;

/// Files and folders, each by a path that works where the task runs.
pub fn from_globs(folders: &Folders, patterns: &[String]) -> Result<Vec<String>, String> {
    let (mut items, mut seen) = (Vec::new(), BTreeSet::new());
    for pattern in patterns {
        if is_object_uri(pattern) {
            let uris = gangway_objects::wait(super::objects::matches(pattern, true))?;
            check_results(pattern, uris.iter().map(Path::new))?;
            items.extend(uris.into_iter().filter(|uri| seen.insert(uri.clone())));
            continue;
        }
        let (among_artifacts, paths) = folders.matches(pattern, |_| true)?;
        let runs_there = folders.artifacts.is_none() && !pattern.starts_with('/');
        let base = among_artifacts.or(runs_there.then_some(&folders.job));
        for path in paths {
            let path: PathBuf = base.and_then(|base| path.strip_prefix(base).ok()).unwrap_or(&path).into();
            let item = path.to_str().ok_or_else(|| format!("the name {} is not UTF-8", path.display()))?;
            items.extend(seen.insert(item.to_owned()).then(|| item.to_owned()));
        }
    }
    Ok(items)
}

/// Each line that is not blank, without the spaces around it.
pub fn from_lines(files: Vec<Found>) -> Result<Vec<String>, String> {
    let (mut items, mut room) = (Vec::new(), limits::ALL_ITEMS_BYTES as u64);
    for Found { origin, path } in files {
        let (name, mut bytes) = (name_of(&origin), Vec::new());
        let mut read = || {
            let file = Opened::new(&origin, &path)?;
            file.decompress(compression::detect(&file.head()?))?.take(room + 1).read_to_end(&mut bytes)
        };
        let len = read().map_err(|error| format!("cannot read {name}: {error}"))?;
        let too_long = || format!("the items may total at most {}", ByteSize(limits::ALL_ITEMS_BYTES as u64));
        room = room.checked_sub(len as u64).ok_or_else(too_long)?;
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| format!("{name} is not UTF-8 text; save it with that encoding"))?;
        // Files that were joined with `cat` have a byte order mark each.
        let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim());
        let lines = lines.filter(|line| !line.is_empty());
        items.extend(lines.take(limits::ITEMS + 1).map(str::to_owned));
    }
    Ok(items)
}
