//! Catches a panic, with where and why it happened.

use std::cell::Cell;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Once;

use gangway_common::JobId;
use tonic::Status;

#[derive(Debug)]
pub struct Panic {
    /// A file and a line.
    pub place: String,
    pub message: String,
    /// The job that the core was working on, if it was on one.
    pub job: Option<JobId>,
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // It travels in a header, and clients limit the size of those.
        write!(f, "the scheduler met a bug at {}: {:.300}", self.place, self.message)
    }
}

impl std::error::Error for Panic {}

/// Clients do not repeat a call that ends with this code.
impl From<&Panic> for Status {
    fn from(panic: &Panic) -> Status {
        Status::internal(panic.to_string())
    }
}

thread_local! {
    /// Only the hook is told a panic's place.
    static LAST: Cell<Option<(String, String)>> = const { Cell::new(None) };
}

/// After an error, whatever `work` could change is half changed, and must not be relied on.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let place = panic.location().map(|place| format!("{}:{}", place.file(), place.line()));
            let message = panic.payload_as_str().unwrap_or_default().replace(char::is_control, " ");
            LAST.set(Some((place.unwrap_or_default(), message)));
            print(panic);
        }));
    });
    std::panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| {
        let (place, message) = LAST.take().unwrap_or_default();
        Panic { place, message, job: None }
    })
}

/// Lets tests make the core panic. A release build has none of this.
///
/// `GANGWAY_TEST_TRAP` names a file. While that holds how a step begins, such as `Started` for that record, the step
/// panics for each job that has the variable `TRAPPED`. If ` once` follows, the first panic deletes the file.
#[cfg(debug_assertions)]
pub mod trap {
    use std::path::PathBuf;
    use std::sync::LazyLock;

    use gangway_common::plan::Plan;

    static FILE: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| Some(std::env::var_os("GANGWAY_TEST_TRAP")?.into()));

    pub fn pass(step: std::fmt::Arguments, job: Option<&Plan>) {
        let Some(file) = &*FILE else { return };
        let is_trapped =
            job.is_none_or(|plan| plan.stages.iter().any(|stage| stage.env.contains_key("TRAPPED")));
        let Ok(set) = std::fs::read_to_string(file) else { return };
        if is_trapped && !set.is_empty() && step.to_string().starts_with(set.trim_end_matches(" once")) {
            if set.ends_with(" once") {
                _ = std::fs::remove_file(file);
            }
            panic!("a test's trap for {set}");
        }
    }
}
