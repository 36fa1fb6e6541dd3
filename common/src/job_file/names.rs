//! Which names are allowed.

use crate::limits;

/// Checks the name of a job, a stage or an executor. Names are printed on terminals.
pub fn check_name(name: &str) -> Result<(), String> {
    if name.trim().is_empty() || name.len() > limits::NAME_BYTES || name.contains(char::is_control) {
        return Err(format!("a name needs 1 to {} bytes and no control characters", limits::NAME_BYTES));
    }
    Ok(())
}

/// Checks a name that becomes part of a variable's. The message leaves it out, since it could be a secret.
pub fn check_variable(field: &str, name: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if name.is_empty() || name.len() > limits::NAME_BYTES || !name.bytes().all(allowed) {
        return Err(format!("`{field}` takes only names, of letters, digits and `_`"));
    }
    Ok(())
}
