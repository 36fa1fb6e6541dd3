//! Keeps a stage from taking part of an `output` folder for all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use serde::Deserialize;

use super::folder::Folder;
use super::{CLAIM, MANIFEST, is_part};

#[derive(Deserialize)]
struct Manifest {
    stage: String,
    files: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    bytes: u64,
}

/// Checks the folders in which a glob has found parts. `wanted` says which names the glob matches. It blocks.
pub fn check_whole<'a>(
    found: impl Iterator<Item = &'a Path>,
    wanted: impl Fn(&str) -> bool,
) -> Result<(), String> {
    let parts = found.filter(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_part));
    let folders: BTreeSet<_> = parts.filter_map(|path| path.parent()?.to_str()).collect();
    folders.into_iter().try_for_each(|name| {
        let checked = Folder::at(name).and_then(|folder| check(&folder, &wanted));
        // One may be allowed to read parts and nothing else.
        checked.or_else(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => Ok(()),
            _ => Err(format!("{name}: {error}")),
        })
    })
}

fn check(folder: &Folder, wanted: impl Fn(&str) -> bool) -> io::Result<()> {
    // In this order, since a stage that finishes writes its manifest and then removes its claim.
    let (claim, manifest) = (folder.read(CLAIM)?, folder.read(MANIFEST)?);
    match manifest.map(|text| serde_json::from_slice::<Manifest>(&text)) {
        Some(Ok(manifest)) => compare(&manifest, &folder.sizes()?, wanted),
        None if claim.is_some() => Err(io::Error::other(format!(
            "it is the `output` of a stage that has not succeeded; wait for that, with `after` if it is in \
             this job, or to read only what is there, delete its {CLAIM}"
        ))),
        // Another program's folder.
        _ => Ok(()),
    }
}

fn compare(
    manifest: &Manifest,
    sizes: &BTreeMap<String, u64>,
    wanted: impl Fn(&str) -> bool,
) -> io::Result<()> {
    let mut listed = manifest.files.iter().filter(|file| wanted(&file.name));
    let Some(Listed { name, bytes }) = listed.find(|file| sizes.get(&file.name) != Some(&file.bytes)) else {
        return Ok(());
    };
    let now = sizes.get(name).map_or("is missing".into(), |size| format!("has {size}"));
    Err(io::Error::other(format!(
        "stage `{}` wrote {name} with {bytes} bytes, and it {now}; to read the folder as it is, delete its {MANIFEST}",
        manifest.stage
    )))
}
