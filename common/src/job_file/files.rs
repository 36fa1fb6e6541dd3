//! Checks the paths and URIs of `input`, `each`, `artifacts` and `output`.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use percent_encoding::percent_decode_str;
use url::Url;

use super::syntax;
use crate::plan::{
    Artifact, Each, OBJECT_SCHEMES, RemoteFile, STDIN, is_archive, is_object_uri, is_uri, split_object_uri,
};
use crate::{Digest, limits};

/// A local path that the submitter has uploaded.
#[derive(Clone, Copy, Debug)]
pub struct Upload {
    pub digest: Digest,
    /// It is an archive of the folder's contents.
    pub folder: bool,
}

/// By path, as the job file has it.
pub type Uploads = BTreeMap<String, Upload>;

fn parse_uri(text: &str, schemes: &[&str]) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("this is not a valid URI: {error}"))?;
    match url.scheme() {
        "file" if url.to_file_path().is_err() => {
            Err("a `file:` URI needs a whole path, as in file:///data/x".into())
        }
        scheme if schemes.contains(&scheme) => Ok(url),
        scheme => Err(format!(
            "`{scheme:.20}:` is not supported here; use a path, or {}:",
            [schemes, &OBJECT_SCHEMES].concat().join(":, ")
        )),
    }
}

/// `None` if it is not one.
fn object_uri(text: &str) -> Result<Option<String>, String> {
    let Some((scheme, rest)) = text.split_once("://") else {
        // As a path it would quietly make a local folder named `s3:`.
        return match text.split_once(":/") {
            Some((scheme, _)) if OBJECT_SCHEMES.contains(&scheme.to_lowercase().as_str()) => {
                Err(format!("`{scheme}:/` needs a second slash"))
            }
            _ => Ok(None),
        };
    };
    // `s3a` is Hadoop's name for it.
    let uri = format!("{}://{rest}", scheme.to_lowercase().replace("s3a", "s3"));
    if !is_object_uri(&uri) {
        return Ok(None);
    }
    split_object_uri(&uri)?;
    Ok(Some(uri))
}

/// Gives a path for a `file:` URI, and anything else as it is.
fn path_or_uri(text: &str, schemes: &[&str]) -> Result<String, String> {
    if let Some(uri) = object_uri(text)? {
        return Ok(uri);
    }
    if is_uri(text) {
        let url = parse_uri(text, schemes)?;
        if url.scheme() == "file" {
            return Ok(percent_decode_str(url.path()).decode_utf8_lossy().into_owned());
        }
    }
    Ok(text.into())
}

/// An entry of `input`, or the file of `each`.
pub fn input(text: &str, uploads: &Uploads) -> Result<String, String> {
    if text == STDIN {
        return uploaded(text, uploads).map(|_| text.into());
    }
    let found = path_or_uri(text, &["file", "http", "https"])?;
    if is_uri(&found) && !is_object_uri(&found) { Ok(found) } else { glob(&found) }
}

fn glob(text: &str) -> Result<String, String> {
    let pattern = path_or_uri(text, &["file"])?;
    glob::Pattern::new(&pattern).map_err(|error| format!("`{text}` is not a valid glob: {}", error.msg))?;
    Ok(pattern)
}

pub fn output(text: &str, workdir: &str) -> Result<String, String> {
    if text.trim().is_empty() {
        return Err("`output` is empty".into());
    }
    if text.split('/').next() == Some("~") {
        return Err("`~` is not expanded in `output`; write the whole path".into());
    }
    let folder = path_or_uri(text, &["file"])?;
    Ok(if is_object_uri(&folder) {
        folder
    } else {
        Path::new(workdir).join(folder).to_string_lossy().into_owned()
    })
}

pub fn each(each: &Each, uploads: &Uploads) -> Result<Each, String> {
    Ok(match each {
        Each::List(items) => check_items(items).map(|()| each.clone())?,
        Each::Glob(globs) => Each::Glob(globs.iter().map(|text| glob(text)).collect::<Result<_, _>>()?),
        Each::Lines(file) => Each::Lines(input(file, uploads)?),
    })
}

/// Checks the items of `each`, wherever they came from.
pub fn check_items(items: &[String]) -> Result<(), String> {
    let unfit = items.iter().position(|item| item.len() > limits::ITEM_BYTES || item.contains('\0'));
    match unfit {
        _ if items.is_empty() => Err("`each` has no items".into()),
        _ if items.len() > limits::ITEMS => Err(format!("`each` may have at most {} items", limits::ITEMS)),
        Some(index) => {
            Err(format!("item {} of `each` is over 64 KiB long, or has a NUL character", index + 1))
        }
        None => Ok(()),
    }
}

fn uploaded(path: &str, uploads: &Uploads) -> Result<Upload, String> {
    let missing = || format!("`{path:.200}` is on the submitter's side, and was not uploaded with the job");
    uploads.get(path).copied().ok_or_else(missing)
}

pub fn artifact(written: &syntax::Artifact, uploads: &Uploads) -> Result<Artifact, String> {
    let text = &written.uri;
    let sha256: Option<Digest> = written.sha256.as_deref().map(str::parse).transpose()?;
    let (remote, name, folder) = if let Some(uri) = object_uri(text)? {
        let name = split_object_uri(&uri)?.1.rsplit('/').next().unwrap_or_default().to_owned();
        (RemoteFile::Uri(uri, sha256), name, false)
    } else if is_uri(text) {
        let url = parse_uri(text, &["file", "http", "https"])?;
        let name = percent_decode_str(url.path().rsplit('/').next().unwrap_or_default()).decode_utf8_lossy();
        (RemoteFile::Uri(url.to_string(), sha256), name.into_owned(), false)
    } else {
        let Upload { digest, folder } = uploaded(text, uploads)?;
        if sha256.is_some_and(|expected| expected != digest) {
            return Err(format!("the SHA-256 of `{text}` is {digest}, and not the one given"));
        }
        let last = || Path::new(text).file_name().unwrap_or_default().to_string_lossy().into_owned();
        (RemoteFile::Upload(text.clone(), digest), inner_path(text).unwrap_or_else(last), folder)
    };
    let unpack = folder || written.unpack.unwrap_or(is_archive(&name));
    let path = match &written.name {
        Some(into) if into.ends_with('/') && !unpack => {
            format!("{into}{}", name.rsplit('/').next().unwrap_or_default())
        }
        Some(path) => path.clone(),
        None if unpack && !folder => String::new(),
        None => name,
    };
    match inner_path(&path) {
        None => Err(format!("`{path:.200}` would be outside the task's folder")),
        Some(path) if path.is_empty() && !unpack => {
            Err(format!("{remote} has no file name; give it one with `as`"))
        }
        Some(path) => Ok(Artifact { remote, path, unpack }),
    }
}

/// A path in its plainest form, unless it could lead out of the folder that it starts from.
pub fn inner_path(path: &str) -> Option<String> {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    let name = |part| if let Component::Normal(name) = part { name.to_str() } else { None };
    Some(parts.map(name).collect::<Option<Vec<_>>>()?.join("/"))
}
