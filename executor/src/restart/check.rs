//! What an executor asks of the binary that is to take its place, and how that binary answers.
//!
//! Both are JSON, which every later version must go on reading.

use std::collections::BTreeSet;

use gangway_proto::version::{self, Version};
use serde::{Deserialize, Serialize};

use crate::sandbox::KEEPER_PROTOCOLS;
use crate::saved::{FORMAT, OLDEST_FORMAT};

/// It comes before the executor's own flags, so the binary has parsed those by the time that it answers.
pub const FLAG: &str = "--can-take-over";

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Needs {
    format: u32,
    keepers: BTreeSet<u32>,
    /// Its release, its protocol, and the oldest protocol that it works with.
    scheduler: Option<(String, u32, u32)>,
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    pub version: String,
    pub refusal: Option<String>,
}

impl Needs {
    pub fn new(keepers: BTreeSet<u32>, scheduler: Option<&Version>) -> Needs {
        let scheduler = scheduler.map(|version| (version.release.clone(), version.protocol, version.oldest));
        Needs { format: FORMAT, keepers, scheduler }
    }

    fn check(self) -> Result<(), String> {
        let Needs { format, keepers, scheduler } = self;
        if !(OLDEST_FORMAT..=FORMAT).contains(&format) {
            return Err(format!(
                "it reads saved state of formats {OLDEST_FORMAT} to {FORMAT}, and not {format}"
            ));
        }
        if let Some(protocol) = keepers.iter().find(|protocol| !KEEPER_PROTOCOLS.contains(protocol)) {
            return Err(format!("it does not speak protocol {protocol} with the keepers of running tasks"));
        }
        let Some((release, protocol, oldest)) = scheduler else { return Ok(()) };
        version::check(
            ("the scheduler", &Version { release, protocol, oldest }),
            ("the new binary", &Version::own()),
        )
    }
}

/// Takes the value of `--can-take-over`, and gives what to print.
pub fn answer_restart_check(needs: &str) -> String {
    let checked =
        serde_json::from_str(needs).map_err(|error| format!("it cannot read the question: {error}"));
    let verdict =
        Verdict { version: Version::own().to_string(), refusal: checked.and_then(Needs::check).err() };
    serde_json::to_string(&verdict).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(needs: &str) -> Option<String> {
        serde_json::from_str::<Verdict>(&answer_restart_check(needs)).unwrap().refusal
    }

    #[test]
    fn a_binary_takes_over_only_what_it_understands() {
        let own = Needs::new(KEEPER_PROTOCOLS.collect(), Some(&Version::own()));
        assert_eq!(refusal(&serde_json::to_string(&own).unwrap()), None);
        assert_eq!(refusal(r#"{"format": 1, "keepers": [1], "scheduler": null, "added": true}"#), None);
        for (needs, cause) in [
            (r#"{"format": 99, "keepers": [1]}"#, "and not 99"),
            (r#"{"format": 1, "keepers": [1, 99]}"#, "protocol 99 with the keepers"),
            (
                r#"{"format": 1, "keepers": [1], "scheduler": ["9.0.0", 99, 98]}"#,
                "Gangway 9.0.0 (protocol 99)",
            ),
            ("{}", "cannot read the question"),
        ] {
            assert!(refusal(needs).unwrap().contains(cause), "{needs}");
        }
    }
}
