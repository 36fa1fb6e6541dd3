//! Finds the objects that a glob names.

use std::io;

use futures::{StreamExt, TryStreamExt, future};
use gangway_common::limits;
use gangway_common::questions::Origin;
use gangway_objects::{AT_ONCE, Listed, Pinned, Place};
use glob::{MatchOptions, Pattern};

use super::Found;
use crate::output::MANIFEST;

/// Each is pinned to the version that it has now.
pub async fn find(pattern: &str) -> Result<Vec<Found>, String> {
    let pins = futures::stream::iter(matches(pattern, false).await?).map(Place::pin).buffered(AT_ONCE);
    let found = |Pinned { place, version }| Found {
        path: place.to_string().into(),
        origin: Origin::Object(place.to_string(), version),
    };
    pins.map_ok(found).try_collect().await.map_err(|error| format!("{pattern}: {error}"))
}

/// At least one, in order of name.
pub async fn matches(pattern: &str, folders_too: bool) -> Result<Vec<Place>, String> {
    let mut places = list(pattern, folders_too).await.map_err(|error| format!("{pattern}: {error}"))?;
    places.sort_by_cached_key(Place::to_string);
    match places.is_empty() {
        true if pattern.contains('*') => Err(format!("{pattern} matches no object")),
        true => Err(format!("{pattern} matches no object; for a folder's objects, add /*")),
        false => Ok(places),
    }
}

pub async fn list(pattern: &str, folders_too: bool) -> io::Result<Vec<Place>> {
    // First as it is written, which needs no right to list the bucket, and suits a name with brackets in it.
    if !pattern.contains('*') && !pattern.ends_with('/') {
        match Place::parse(pattern)?.pin().await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            pinned => return Ok(vec![pinned?.place]),
        }
    }
    let literal = &pattern[..pattern.find(['*', '?', '[']).unwrap_or(pattern.len())];
    let (folder, rest) = pattern.split_at(literal.rfind('/').unwrap_or(0));
    let (folder, glob) = (Place::parse(folder)?, Pattern::new(pattern).map_err(io::Error::other)?);
    let listed = match rest[1..].contains('/') || rest.contains("**") {
        true => folder.all_below(),
        false => futures::stream::iter(folder.children().await?).map(Ok).boxed(),
    };
    let options = MatchOptions {
        require_literal_separator: true,
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let wanted = move |Listed { place, size }: &Listed| {
        future::ready(
            (folders_too || size.is_some())
                && place.name() != MANIFEST
                && glob.matches_with(&place.to_string(), options),
        )
    };
    listed.try_filter(wanted).map_ok(|listed| listed.place).take(2 * limits::INPUT_FILES).try_collect().await
}
