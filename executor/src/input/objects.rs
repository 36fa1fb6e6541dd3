//! Finds the objects that a glob names.

use std::collections::BTreeSet;
use std::io;

use futures::{StreamExt, TryStreamExt};
use gangway_common::plan::split_object_uri;
use gangway_common::questions::Origin;
use gangway_objects::{AT_ONCE, Listed, Pinned, Place};
use glob::Pattern;

use super::Found;
use super::wildcards::{AS_IN_A_SHELL, MOST_MATCHES};
use crate::output::MANIFEST;

/// Each is pinned to the version that it has now.
pub async fn find(pattern: &str) -> Result<Vec<Found>, String> {
    let pin = |uri: String| async move { Pinned::latest(Place::parse(&uri)?).await };
    let pins = futures::stream::iter(matches(pattern, false).await?).map(pin).buffered(AT_ONCE);
    let found = |Pinned { place, version }| Found {
        path: place.to_string().into(),
        origin: Origin::Object(place.to_string(), version),
    };
    pins.map_ok(found).try_collect().await.map_err(|error| format!("{pattern}: {error}"))
}

/// At least one URI, in order of name.
pub async fn matches(pattern: &str, folders_too: bool) -> Result<Vec<String>, String> {
    let uris = list(pattern, folders_too).await.map_err(|error| format!("{pattern}: {error}"))?;
    match uris.is_empty() {
        true if pattern.contains('*') => Err(format!("{pattern} matches no object")),
        true => Err(format!("{pattern} matches no object; for a folder's objects, add /*")),
        false => Ok(uris),
    }
}

pub async fn list(pattern: &str, folders_too: bool) -> io::Result<Vec<String>> {
    // First as it is written, which needs no right to list the bucket, and suits a name with brackets in it.
    if !pattern.contains('*') && !pattern.ends_with('/') {
        match Pinned::latest(Place::parse(pattern)?).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            pinned => return Ok(vec![pinned?.place.to_string()]),
        }
    }
    let pattern = if folders_too && pattern.contains('*') { pattern.trim_end_matches('/') } else { pattern };
    let literal = &pattern[..pattern.find(['*', '?', '[']).unwrap_or(pattern.len())];
    let (folder, rest) = pattern.split_at(literal.rfind('/').unwrap_or(0));
    let (folder, glob) = (Place::parse(folder)?, Pattern::new(pattern).map_err(io::Error::other)?);
    let start = literal.rsplit('/').next().unwrap_or_default();
    let mut listed = folder.list(start, rest[1..].contains('/') || rest.contains("**"));
    // A listing of all that is below has no folders, so each is known by the objects in it.
    let depth = if folders_too && !pattern.contains("**") { pattern.split('/').count() } else { usize::MAX };
    let mut found = BTreeSet::new();
    while found.len() < MOST_MATCHES
        && let Some(Listed { place, size }) = listed.try_next().await?
    {
        let uri = place.to_string().split('/').take(depth).collect::<Vec<_>>().join("/");
        let is_manifest = uri.rsplit('/').next() == Some(MANIFEST);
        // `*` would match the nothing between two slashes.
        let has_a_gap = !pattern.contains("**") && uri.split('/').skip(2).any(str::is_empty);
        if is_manifest || has_a_gap || !glob.matches_with(&uri, AS_IN_A_SHELL) {
            continue;
        }
        if folders_too || size.is_some() {
            split_object_uri(&uri)
                .map_err(|cause| io::Error::other(format!("it matches {uri:?}, but {cause}")))?;
            found.insert(uri);
        }
    }
    Ok(found.into_iter().collect())
}
