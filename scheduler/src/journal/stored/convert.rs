//! Conversions between stored types and the core's.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;

/// A stored type that stands for the type `Core`.
pub trait Stores<Core> {
    fn store(core: &Core) -> Self;
    fn load(self) -> Core;
}

pub fn store<Core, Stored: Stores<Core>>(core: &Core) -> Stored {
    Stored::store(core)
}

/// Implements [`Stores`] for a struct, field by field. Where the core has another name for a field, write
/// `stored_name = core_name`. It does not compile unless it lists every field of both types.
macro_rules! stores_struct {
    ($stored:ident, $core:ty { $($field:ident $(= $in_core:ident)?),* $(,)? }) => {
        // The second name in each bracket is then the core's, whether or not one was given.
        stores_struct!(@pairs $stored, $core, $([$field $($in_core)? $field])*);
    };
    (@pairs $stored:ident, $core:ty, $([$field:ident $in_core:ident $($unused:ident)?])*) => {
        impl Stores<$core> for $stored {
            fn store(core: &$core) -> Self {
                type Core = $core;
                let Core { $($in_core),* } = core;
                Self { $($field: Stores::store($in_core)),* }
            }

            fn load(self) -> $core {
                type Core = $core;
                let Self { $($field),* } = self;
                Core { $($in_core: $field.load()),* }
            }
        }
    };
}

/// The same for an enum whose variants have the same names on both sides.
macro_rules! stores_enum {
    ($stored:ident, $core:ty { $($variant:ident $(($($part:ident),*))? $({$($field:ident),*})?),* $(,)? }) => {
        impl Stores<$core> for $stored {
            fn store(core: &$core) -> Self {
                type Core = $core;
                match core {
                    $(Core::$variant $(($($part),*))? $({$($field),*})? =>
                        Self::$variant $(($(Stores::store($part)),*))? $({$($field: Stores::store($field)),*})?,)*
                }
            }

            fn load(self) -> $core {
                type Core = $core;
                match self {
                    $(Self::$variant $(($($part),*))? $({$($field),*})? =>
                        Core::$variant $(($($part.load()),*))? $({$($field: $field.load()),*})?,)*
                }
            }
        }
    };
}

pub(super) use {stores_enum, stores_struct};

/// Types of libraries, whose encoding no change to Gangway can alter.
macro_rules! stores_itself {
    ($($plain:ty),*) => {$(
        impl Stores<$plain> for $plain {
            fn store(core: &$plain) -> Self {
                Clone::clone(core)
            }

            fn load(self) -> $plain {
                self
            }
        }
    )*};
}

stores_itself!(bool, u8, u16, u32, u64, i32, i64, f32, String, Duration, BytesMut);
stores_itself!(BTreeMap<String, String>, BTreeMap<String, u32>, BTreeMap<u32, u64>);
// A list of items can be large, and so it is not copied.
stores_itself!(Arc<[String]>, Arc<str>);

impl<Core, Stored: Stores<Core>> Stores<Arc<Core>> for Stored {
    fn store(core: &Arc<Core>) -> Self {
        <Stored as Stores<Core>>::store(core)
    }

    fn load(self) -> Arc<Core> {
        Arc::new(<Stored as Stores<Core>>::load(self))
    }
}

impl<Core, Stored: Stores<Core>> Stores<Option<Core>> for Option<Stored> {
    fn store(core: &Option<Core>) -> Self {
        core.as_ref().map(Stored::store)
    }

    fn load(self) -> Option<Core> {
        self.map(Stored::load)
    }
}

impl<Core, Stored: Stores<Core>> Stores<Vec<Core>> for Vec<Stored> {
    fn store(core: &Vec<Core>) -> Self {
        core.iter().map(Stored::store).collect()
    }

    fn load(self) -> Vec<Core> {
        self.into_iter().map(Stored::load).collect()
    }
}

impl<Core, Stored: Stores<Core>> Stores<Arc<[Core]>> for Vec<Stored> {
    fn store(core: &Arc<[Core]>) -> Self {
        core.iter().map(Stored::store).collect()
    }

    fn load(self) -> Arc<[Core]> {
        self.into_iter().map(Stored::load).collect()
    }
}

impl<Core, Stored: Stores<Core>> Stores<Range<Core>> for Range<Stored> {
    fn store(core: &Range<Core>) -> Self {
        store(&core.start)..store(&core.end)
    }

    fn load(self) -> Range<Core> {
        self.start.load()..self.end.load()
    }
}

impl<CoreA, CoreB, A: Stores<CoreA>, B: Stores<CoreB>> Stores<(CoreA, CoreB)> for (A, B) {
    fn store((a, b): &(CoreA, CoreB)) -> Self {
        (store(a), store(b))
    }

    fn load(self) -> (CoreA, CoreB) {
        (self.0.load(), self.1.load())
    }
}
