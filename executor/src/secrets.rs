//! Looks up the values of `secrets`, which exist only on executors.

use std::io;
use std::path::Path;

/// Tasks do not inherit the executor's variables that start with this.
pub const PREFIX: &str = "GANGWAY_SECRET_";

pub fn look_up(name: &str, folder: Option<&Path>) -> Result<String, String> {
    match folder.map(|folder| std::fs::read_to_string(folder.join(name))) {
        Some(Ok(text)) if text.contains('\0') => Err(format!("the secret {name} is not UTF-8 text")),
        Some(Ok(text)) => Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()),
        Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(format!("cannot read the secret {name}: {error}")),
        _ => std::env::var(format!("{PREFIX}{name}")).or_else(|_| std::env::var(name)).map_err(|_| {
            format!("this executor has no secret {name}; give it {PREFIX}{name}, or a file of that name in its --secrets-dir")
        }),
    }
}
