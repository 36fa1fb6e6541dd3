//! Empty: it goes together with its line in `mod.rs`.
