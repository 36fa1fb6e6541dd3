//! Runs a provider's commands.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// How long a provider's command may take to answer.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);

/// Executors inherit the scheduler's environment, and tasks theirs, so its own credentials are taken out.
pub fn child(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_remove("GANGWAY_ACCESS").env_remove("GANGWAY_STORE").env_remove("PGPASSWORD");
    command
}

/// Gives its stdout, or fails with its last words.
pub async fn output(mut command: Command, stdin: &[u8]) -> anyhow::Result<String> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let feed = child.stdin.take().map(|mut pipe| async move { _ = pipe.write_all(stdin).await });
    let run = async { tokio::join!(futures::future::OptionFuture::from(feed), child.wait_with_output()).1 };
    let output = tokio::time::timeout(COMMAND_TIMEOUT, run)
        .await
        .with_context(|| format!("{program} does not end"))??;
    ensure!(output.status.success(), "{program} ended with {}{}", output.status, last_words(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The end of a log on one line, after a colon.
pub fn last_words(log: &[u8]) -> String {
    let end = String::from_utf8_lossy(&log[log.len().saturating_sub(600)..]);
    let mut lines: Vec<_> = end
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.contains(" INFO "))
        .rev()
        .take(3)
        .collect();
    lines.reverse();
    if lines.is_empty() {
        String::new()
    } else {
        format!(": {}", lines.join("; ").replace(char::is_control, " "))
    }
}
