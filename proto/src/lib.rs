//! Gangway's gRPC services, and the access files and TLS set-up that reach them.

pub mod access;
pub mod dial;
pub mod frames;
mod json;
pub mod session;
pub mod time;
mod tls;
pub mod transport;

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

/// What executors speak.
pub mod executor {
    tonic::include_proto!("gangway.executor.v1");
}
