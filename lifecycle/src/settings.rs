//! What an operator can choose about the cluster.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub admission: gangway_admission::Settings,
    /// How long an executor may be silent before its tasks are given up.
    pub executor_timeout: Duration,
    /// How long an executor has to accept its share of a gang.
    pub accept_timeout: Duration,
    /// How much work of very short tasks an executor may be sent ahead for each vcore.
    pub prefetch: Duration,
    /// No executor will be added, so a job that cannot fit is refused instead of left waiting.
    pub fixed_size: bool,
    /// Finished jobs are kept for this long, and no more than `kept_jobs` of them.
    pub retention: Duration,
    pub kept_jobs: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            admission: gangway_admission::Settings::default(),
            executor_timeout: Duration::from_secs(30),
            accept_timeout: Duration::from_secs(3),
            fixed_size: false,
            prefetch: Duration::from_millis(20),
            retention: Duration::from_secs(7 * 24 * 3600),
            kept_jobs: 100_000,
        }
    }
}
