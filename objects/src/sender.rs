//! Sends object_store's requests. One may take any time while bytes move, and is given up when none do.
//!
//! It also reads the answers that object_store would get wrong: refusals, listings and the end of an upload.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use http::header::{AUTHORIZATION, CONTENT_LENGTH, LOCATION};
use http::request::Parts;
use http::{Method, StatusCode};
use http_body_util::{BodyDataStream, StreamBody};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpRequestBody, HttpResponse, HttpResponseBody,
    HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use tokio::time::{Instant, timeout, timeout_at};
use url::Url;

use crate::fault::{Fault, REGION_HEADER, element};
use crate::listing::Page;
use crate::web;

/// A store may be silent for this many times longer than usual while it joins an upload's parts.
const JOINING: u32 = 20;
const MOST_REDIRECTS: usize = 5;
const PIECE_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub struct Connector {
    pub ca_file: Option<PathBuf>,
}

impl Connector {
    fn sender(&self, options: &ClientOptions) -> Result<Sender, Box<dyn std::error::Error + Send + Sync>> {
        let option = |key| options.get_config_value(&key).unwrap_or_default();
        let is_on = |key| ["1", "true", "on", "yes", "y"].contains(&&*option(key).to_lowercase());
        let mut client = web::client(self.ca_file.as_deref())?
            .http1_only()
            .redirect(Policy::none())
            .https_only(!is_on(ClientConfigKey::AllowHttp))
            .danger_accept_invalid_certs(is_on(ClientConfigKey::AllowInvalidCertificates))
            .connect_timeout(humantime::parse_duration(&option(ClientConfigKey::ConnectTimeout))?);
        if let Some(proxy) = options.get_config_value(&ClientConfigKey::ProxyUrl) {
            let exceptions = reqwest::NoProxy::from_string(&option(ClientConfigKey::ProxyExcludes));
            client = client.proxy(reqwest::Proxy::all(proxy)?.no_proxy(exceptions));
        }
        let silence = humantime::parse_duration(&option(ClientConfigKey::Timeout))?;
        Ok(Sender { client: client.build()?, silence: silence.min(Duration::from_secs(86_400)) })
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let unfit = |error| {
            let fault = Fault::new(format!("a setting of the store is unfit: {error}"), false);
            object_store::Error::Generic { store: "HTTP", source: fault.into() }
        };
        self.sender(options).map(HttpClient::new).map_err(unfit)
    }
}

#[derive(Debug)]
struct Sender {
    client: reqwest::Client,
    silence: Duration,
}

#[async_trait::async_trait]
impl HttpService for Sender {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let has = |start| head.uri.query().unwrap_or_default().split('&').any(|pair| pair.starts_with(start));
        let (is_listing, is_joining) = (has("list-type="), head.method == Method::POST && has("uploadId="));
        let silence = if is_joining { JOINING * self.silence } else { self.silence };
        let answer = self.follow(head, body, silence).await?;
        let (status, headers) = (answer.status(), answer.headers().clone());
        let mut response = http::Response::new(());
        let is_expected =
            status.is_success() || [StatusCode::NOT_FOUND, StatusCode::PRECONDITION_FAILED].contains(&status);
        let pieces = pieces(answer, silence);
        let body = if !is_expected {
            return Err(Fault::answered(status, &headers, &text(pieces).await.unwrap_or_default()).into());
        } else if status.is_success() && is_listing {
            // object_store would refuse the whole page for one odd key.
            response.extensions_mut().insert(Page::parse(&text(pieces).await?)?);
            String::from("<ListBucketResult/>").into()
        } else if status.is_success() && is_joining {
            // A failure comes with 200 too. object_store would look for its name anywhere, even in the key.
            let answer = text(pieces).await?;
            match (element(&answer, "Code"), element(&answer, "ETag")) {
                (None, Some(_)) => String::from("<Joined><ETag>unused</ETag></Joined>").into(),
                (None, None) => return Err(Fault::unanswered("its answer was cut off").into()),
                (Some(_), _) => return Err(Fault::answered(status, &headers, &answer).into()),
            }
        } else {
            HttpResponseBody::new(StreamBody::new(pieces.map_ok(http_body::Frame::data).err_into()))
        };
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response.map(|()| body))
    }
}

impl Sender {
    /// Follows redirects, but for those to another region, where the request needs another signature.
    async fn follow(
        &self,
        mut head: Parts,
        body: HttpRequestBody,
        silence: Duration,
    ) -> Result<reqwest::Response, Fault> {
        let mut url =
            Url::parse(&head.uri.to_string()).map_err(|error| Fault::new(error.to_string(), false))?;
        for _ in 0..MOST_REDIRECTS {
            let answer = self.send(&head, url.clone(), body.clone(), silence).await?;
            let is_moved = answer.status().is_redirection() && !answer.headers().contains_key(REGION_HEADER);
            let next = answer.headers().get(LOCATION).and_then(|next| url.join(next.to_str().ok()?).ok());
            let is_as_safe = |next: &Url| next.scheme() == "https" || url.scheme() == "http";
            let Some(next) = next.filter(|next| is_moved && is_as_safe(next)) else { return Ok(answer) };
            if next.origin() != url.origin() {
                head.headers.remove(AUTHORIZATION);
                head.headers.remove("x-amz-security-token");
            }
            url = next;
        }
        Err(Fault::new("the store redirects without end".into(), false))
    }

    async fn send(
        &self,
        head: &Parts,
        url: Url,
        body: HttpRequestBody,
        silence: Duration,
    ) -> Result<reqwest::Response, Fault> {
        let mut request = reqwest::Request::new(head.method.clone(), url);
        *request.headers_mut() = head.headers.clone();
        let began = Instant::now();
        let deadline = Arc::new(Mutex::new(began + silence));
        if let Some(bytes) = body.as_bytes() {
            *request.body_mut() = Some(bytes.clone().into());
        } else {
            request.headers_mut().insert(CONTENT_LENGTH, body.content_length().into());
            let deadline = deadline.clone();
            // What has been taken can still be in buffers on the way, and for longer if the link is slow.
            let put_off = move |_: &_| *deadline.lock() = Instant::now() + 2 * silence + began.elapsed();
            let pieces = BodyDataStream::new(body).map_ok(cut).try_flatten().inspect(put_off);
            *request.body_mut() = Some(reqwest::Body::wrap_stream(pieces));
        }
        let mut answer = std::pin::pin!(self.client.execute(request));
        loop {
            let until = *deadline.lock();
            match timeout_at(until, &mut answer).await {
                Ok(answer) => return answer.map_err(broken),
                Err(_) if *deadline.lock() == until => return Err(silent()),
                Err(_) => {}
            }
        }
    }
}

/// So that the progress of one large block shows.
fn cut(block: Bytes) -> impl Stream<Item = Result<Bytes, HttpError>> {
    let starts = (0..block.len()).step_by(PIECE_BYTES);
    futures::stream::iter(
        starts.map(move |start| Ok(block.slice(start..block.len().min(start + PIECE_BYTES)))),
    )
}

fn pieces(answer: reqwest::Response, silence: Duration) -> impl Stream<Item = Result<Bytes, Fault>> {
    futures::stream::try_unfold(answer, move |mut answer| async move {
        let piece = timeout(silence, answer.chunk()).await.map_err(|_| silent())?.map_err(broken)?;
        Ok(piece.map(|piece| (piece, answer)))
    })
}

async fn text(pieces: impl Stream<Item = Result<Bytes, Fault>>) -> Result<String, Fault> {
    Ok(String::from_utf8_lossy(&pieces.try_collect::<Vec<_>>().await?.concat()).into_owned())
}

fn broken(error: reqwest::Error) -> Fault {
    match error.is_builder() {
        true => Fault::new(format!("the store's address is unfit: {}", web::cause(error)), false),
        false => Fault::unanswered(&web::cause(error)),
    }
}

fn silent() -> Fault {
    Fault::unanswered("it has gone silent")
}
