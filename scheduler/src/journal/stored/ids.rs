//! Ids, times and digests.

use gangway_common as common;
use serde::{Deserialize, Serialize};

use super::convert::{Stores, stores_struct};

/// Each is stored as the bare value that it wraps.
macro_rules! wrapper {
    ($(#[$doc:meta])* $name:ident($(#[$encoding:meta])* $inner:ty)) => {
        $(#[$doc])*
        #[derive(Serialize, Deserialize)]
        pub struct $name($(#[$encoding])* $inner);

        impl Stores<common::$name> for $name {
            fn store(&common::$name(value): &common::$name) -> Self {
                $name(value)
            }

            fn load(self) -> common::$name {
                common::$name(self.0)
            }
        }
    };
}

wrapper!(JobId(u64));
wrapper!(StageId(u32));
wrapper!(ExecutorId(u64));
wrapper!(AttemptId(u64));
wrapper!(
    /// Microseconds since the Unix epoch.
    Time(u64)
);
wrapper!(Digest(
    #[serde(with = "hex")]
    [u8; 32]
));

#[derive(Serialize, Deserialize)]
pub struct TaskId {
    stage: StageId,
    index: u32,
}
stores_struct!(TaskId, common::TaskId { stage, index });
