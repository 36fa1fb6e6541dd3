//! Serves the executor that was installed with this scheduler, to hosts that have the executor token.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use gangway_common::{Digest, Hashing};
use gangway_proto::transport::RequireToken;
use tokio::sync::OnceCell;
use tokio_util::io::ReaderStream;

use super::bootstrap::{ARCHIVE_PATH, EXECUTOR, sibling};

struct Archive {
    token: RequireToken,
    /// Made when it is first asked for. It has no name on disk, so nothing is left of it after a crash.
    packed: OnceCell<(std::fs::File, Digest)>,
}

pub fn routes(token: RequireToken) -> Router {
    let archive = Arc::new(Archive { token, packed: OnceCell::new() });
    let route = |digest_only| {
        let archive = archive.clone();
        get(move |headers| async move { archive.serve(&headers, digest_only).await })
    };
    Router::new().route(ARCHIVE_PATH, route(false)).route(&format!("{ARCHIVE_PATH}.sha256"), route(true))
}

impl Archive {
    async fn serve(&self, headers: &HeaderMap, digest_only: bool) -> Response {
        if !self.token.is_in(headers.get("authorization").and_then(|value| value.to_str().ok())) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let read = async {
            let (file, digest) =
                self.packed.get_or_try_init(|| async { tokio::task::spawn_blocking(pack).await? }).await?;
            if digest_only {
                return Ok(Body::from(format!("{digest}\n")));
            }
            // Opened anew, so that each download has a position of its own.
            let own =
                tokio::fs::File::open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)))
                    .await?;
            io::Result::Ok(Body::from_stream(ReaderStream::with_capacity(own, 1 << 20)))
        };
        read.await.map(IntoResponse::into_response).unwrap_or_else(|error| {
            tracing::error!("cannot serve {}: {error}", sibling().display());
            StatusCode::NOT_FOUND.into_response()
        })
    }
}

fn pack() -> io::Result<(std::fs::File, Digest)> {
    let mut archive = tar::Builder::new(Hashing::new(tempfile::tempfile()?));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_path_with_name(sibling(), EXECUTOR)?;
    Ok(archive.into_inner()?.finish())
}
