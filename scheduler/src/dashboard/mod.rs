//! The dashboard and the metrics, over HTTP. Only the page's own files are open to all, and nothing here changes anything.

mod job;
mod metrics;
mod overview;

use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use gangway_proto::access::Access;
use gangway_proto::transport::RequireToken;
use tonic::{Code, Status};

use crate::driver::Handle;
use crate::reader::Reader;
use crate::timeline;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 6] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/overview.js", SCRIPT, include_str!("page/overview.js")),
    ("/job.js", SCRIPT, include_str!("page/job.js")),
];
const METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes(handle: Handle, output: Reader, client: &Access) -> Router {
    let tokens = [&client.view_token(), &client.token].map(|token| RequireToken::of_clients(token));
    let overview = async |State(handle): State<Handle>| {
        reply(handle.read(|core| Ok(overview::of(core))).await.map(Json))
    };
    let job = move |State(handle), Path(id), Query(logs)| async move {
        reply(job::of(handle, output, id, logs).await.map(Json))
    };
    let metrics = async |State(handle): State<Handle>| {
        let text = handle.read(|core| Ok(metrics::render(core))).await;
        reply(text.map(|text| ([(header::CONTENT_TYPE, METRICS)], text)))
    };
    let closed = Router::new()
        .route("/view/cluster", get(overview))
        .route("/view/jobs/{id}", get(job))
        .route("/metrics", get(metrics))
        .route_layer(middleware::from_fn_with_state(tokens, require_token))
        .with_state(handle);
    let add_file = |router: Router, (path, kind, text)| {
        router.route(path, get(move || async move { ([(header::CONTENT_TYPE, kind)], text) }))
    };
    FILES.into_iter().fold(closed, add_file).route_layer(middleware::map_response(confine))
}

pub async fn keep_timeline(handle: Handle) {
    while handle.tell(|core| core.timeline.sample(&core.cluster)).await.is_ok() {
        tokio::time::sleep(timeline::STEP).await;
    }
}

async fn require_token(State(tokens): State<[RequireToken; 2]>, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    if tokens.iter().any(|token| token.is_in(given)) {
        return next.run(request).await;
    }
    (StatusCode::UNAUTHORIZED, "This needs a token. Open the link that `gangway dashboard` prints.")
        .into_response()
}

async fn confine(mut response: Response) -> Response {
    let headers = [
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
        ),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn reply(result: Result<impl IntoResponse, Status>) -> Response {
    let refusal = |status: Status| {
        let code = if status.code() == Code::NotFound {
            StatusCode::NOT_FOUND
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        };
        (code, status.message().to_owned())
    };
    result.map_err(refusal).into_response()
}
