//! Labels, and the form of their keys and values.

use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

const KEY_BYTES: usize = 317;

/// Checks the key of a label or a taint, or the name of a resource.
pub fn check_key(key: &str) -> Result<(), String> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_./".contains(letter);
    if key.len() > KEY_BYTES || !key.starts_with(char::is_alphanumeric) || !key.chars().all(allowed) {
        let key = key.escape_debug().to_string();
        return Err(format!("`{key:.80}` is not a key, which has 1 to {KEY_BYTES} letters, digits and -_./"));
    }
    Ok(())
}

/// Parses `KEY=VALUE`, or `KEY` for an empty value.
pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    check_key(key)?;
    if !value.is_empty() {
        check_key(value).map_err(|cause| cause.replacen("a key", "a value", 1))?;
    }
    Ok((key.into(), value.into()))
}
