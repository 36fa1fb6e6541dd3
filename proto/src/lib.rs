//! Gangway's gRPC services, and the access files and TLS set-up that reach them.

pub mod access;
mod convert;
pub mod dial;
pub mod encoder;
pub mod frames;
mod json;
pub mod session;
pub mod time;
mod tls;
pub mod transport;
pub mod version;

pub use convert::Unreadable;

/// The public API.
pub mod v1 {
    tonic::include_proto!("gangway.v1");

    /// For gRPC reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/v1.descriptors"));

    impl Job {
        pub fn is_finished(&self) -> bool {
            self.finished_at.is_some()
        }
    }
}

/// What executors speak. These are the wire's own types, and `From` and `TryFrom` lead to and from the core's.
pub mod executor {
    tonic::include_proto!("gangway.executor.v1");
}
