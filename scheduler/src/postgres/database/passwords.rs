//! libpq's password file, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, ensure};

/// The password of the first line that matches. `wanted` is in the order of a line's fields.
pub fn look_up(file: &Path, wanted: [&str; 4]) -> anyhow::Result<Option<String>> {
    let Ok(metadata) = file.metadata() else { return Ok(None) };
    ensure!(
        metadata.permissions().mode() & 0o077 == 0 || !metadata.is_file(),
        "{} is not used, since others have access to it; run `chmod 600` on it",
        file.display()
    );
    let text = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(find(&String::from_utf8_lossy(&text), wanted))
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
    let matches =
        |fields: &Vec<String>| fields.iter().zip(wanted).all(|(field, value)| field == "*" || field == value);
    lines.map(fields).filter(matches).find_map(|fields| fields.into_iter().nth(4))
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut letters) = (Vec::new(), String::new(), line.chars());
    while let Some(letter) = letters.next() {
        match letter {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(letters.next().unwrap_or(letter)),
            _ => field.push(letter),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_matches_counts() {
        let text = "\u{feff}# note\r\n\r\ndb:1:*:u:first\r\n\\:\\:1:*:*:*:a\\:b\\\\c\r\n*:*:*:u:last";
        assert_eq!(find(text, ["db", "1", "d", "u"]).unwrap(), "first");
        assert_eq!(find(text, ["::1", "1", "d", "u"]).unwrap(), "a:b\\c");
        assert_eq!(find(text, ["db", "2", "d", "u"]).unwrap(), "last");
        assert_eq!(find(text, ["db", "1", "d", "other"]), None);
    }
}
