//! Stands between real executors and a real scheduler, and makes each look like another build to the other.

use std::net::TcpListener;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use gangway_client::Access;
use gangway_proto::executor::control_client::ControlClient;
use gangway_proto::executor::control_server::{Control, ControlServer};
use gangway_proto::executor::{self as wire, DownloadRequest, Frame, down, up};
use gangway_proto::transport::{self, SCHEDULER_NAME};
use prost::Message;
use prost::encoding::{self, WireType};
use rcgen::{CertificateParams, DnType, Issuer, KeyPair};
use tokio::sync::watch;
use tonic::{Request, Response, Status, Streaming};

use crate::harness::{Cluster, Process, until};

/// How the two ends are made to look. By default, as they are.
#[derive(Clone, Default)]
pub struct Disguise {
    /// The `gangway-version` header of each.
    pub executor: Option<String>,
    pub scheduler: Option<String>,
    pub registration: Option<fn(&mut wire::Registration)>,
    pub reports: Option<fn(&mut Vec<wire::Report>)>,
    /// Gives the orders to send in place of one.
    pub order: Option<fn(wire::Order) -> Vec<wire::Order>>,
    /// Adds a field that neither end knows, to messages at every depth.
    pub added_field: bool,
}

pub struct Relay {
    disguise: watch::Sender<Disguise>,
    _runtime: tokio::runtime::Runtime,
}

impl Relay {
    pub fn start(cluster: &Cluster, disguise: Disguise) -> Relay {
        let (access, listener) = (cluster.access("executor"), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = listener.local_addr().unwrap().to_string();
        cluster.write("relay.access", serde_json::to_string(&Access { address, ..access.clone() }).unwrap());

        let (mut ca, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        ca.distinguished_name.push(DnType::CommonName, "Gangway cluster CA");
        let issuer = Issuer::new(ca, KeyPair::from_pem(&cluster.read("state/ca.key")).unwrap());
        let certificate =
            CertificateParams::new([SCHEDULER_NAME.into()]).unwrap().signed_by(&key, &issuer).unwrap();

        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (disguise, changes) = watch::channel(disguise);
        runtime.spawn(async move {
            let incoming = transport::incoming(listener, &certificate.pem(), &key.serialize_pem()).unwrap();
            let service = ControlServer::new(Service { access, disguise: changes });
            transport::server().add_service(service).serve_with_incoming(incoming).await.unwrap();
        });
        Relay { disguise, _runtime: runtime }
    }

    /// Ends every session, as an upgrade does.
    pub fn change(&self, disguise: Disguise) {
        self.disguise.send_replace(disguise);
    }

    pub fn executor_command(&self, cluster: &Cluster, name: &str) -> std::process::Command {
        let mut command = cluster.command(crate::harness::EXECUTOR);
        command.args(["--access", "relay.access", "--name", name, "--work-dir", name, "--vcores", "2"]);
        command
    }

    pub fn start_executor(&self, cluster: &mut Cluster, name: &str) {
        let process = Process::start(self.executor_command(cluster, name).stderr(cluster.log(name)));
        cluster.executors.insert(name.to_owned(), process);
        until("the executor registers", || cluster.executor(name)["state"] == "ready");
    }
}

struct Service {
    access: Access,
    disguise: watch::Receiver<Disguise>,
}

type Frames = BoxStream<'static, Result<Frame, Status>>;

/// The compiler cannot prove a call `Send` that holds a boxed stream without a name.
struct Ups(BoxStream<'static, Frame>);

impl Stream for Ups {
    type Item = Frame;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Frame>> {
        self.0.poll_next_unpin(context)
    }
}

#[tonic::async_trait]
impl Control for Service {
    type SessionStream = Frames;
    type DownloadStream = Frames;

    async fn download(&self, _: Request<DownloadRequest>) -> Result<Response<Frames>, Status> {
        Err(Status::unimplemented("these tests upload nothing"))
    }

    async fn session(&self, request: Request<Streaming<Frame>>) -> Result<Response<Frames>, Status> {
        let mut changes = self.disguise.clone();
        let disguise = Arc::new(changes.borrow_and_update().clone());
        let (mut headers, _, ups) = request.into_parts();
        if let Some(version) = &disguise.executor {
            headers.insert("gangway-version", version.parse().unwrap());
        }
        let going_up = disguise.clone();
        let ups = ups.filter_map(|frame| std::future::ready(frame.ok())).map(move |frame| going_up.up(frame));
        let connection = transport::connect(&self.access, &self.access.address, SCHEDULER_NAME).unwrap();
        let request = Request::from_parts(headers, Default::default(), Ups(ups.boxed()));
        let (mut headers, downs, _) = ControlClient::new(connection).session(request).await?.into_parts();
        if let Some(version) = &disguise.scheduler {
            headers.insert("gangway-version", version.parse().unwrap());
        }
        let downs = downs
            .map_ok(move |frame| disguise.down(frame))
            .take_until(async move { changes.changed().await });
        Ok(Response::from_parts(headers, downs.boxed(), Default::default()))
    }
}

impl Disguise {
    fn up(&self, frame: Frame) -> Frame {
        let mut message = wire::Up::decode(frame.payload).unwrap();
        match (&mut message.kind, self.registration, self.reports) {
            (Some(up::Kind::Hello(hello)), Some(change), _) => change(hello.registration.as_mut().unwrap()),
            (Some(up::Kind::Reports(reports)), _, Some(change)) => change(&mut reports.reports),
            _ => {}
        }
        // A hello's registration, and the ends and the output of tasks.
        self.frame(message.encode_to_vec(), &[&[1, 1], &[2, 2, 1], &[2, 2, 2]])
    }

    fn down(&self, frame: Frame) -> Frame {
        let replace = |message: wire::Down| match (message.kind, self.order) {
            (Some(down::Kind::Order(order)), Some(change)) => {
                change(order).into_iter().map(|order| Some(down::Kind::Order(order))).collect()
            }
            (kind, _) => vec![kind],
        };
        let messages = wire::DownList::decode(frame.payload).unwrap().messages.into_iter();
        let messages = messages.flat_map(replace).map(|kind| wire::Down { kind }).collect();
        // A welcome, a plan's stages, and the orders that start tasks and gangs.
        let paths: [&[u32]; 5] = [&[1, 1], &[1, 2, 2, 6], &[1, 2, 3], &[1, 2, 4], &[1, 2, 5]];
        self.frame(wire::DownList { messages }.encode_to_vec(), &paths)
    }

    fn frame(&self, bytes: Vec<u8>, paths: &[&[u32]]) -> Frame {
        Frame::whole(
            paths.iter().filter(|_| self.added_field).fold(bytes, |bytes, path| add_field(&bytes, path)),
        )
    }
}

/// Adds field 999 to a message, and to each message on the way down a path of field numbers.
fn add_field(mut message: &[u8], path: &[u32]) -> Vec<u8> {
    let mut changed = Vec::new();
    while !message.is_empty() {
        let start = message;
        let (number, kind) = encoding::decode_key(&mut message).unwrap();
        if kind == WireType::LengthDelimited && path.first() == Some(&number) {
            let mut inner = Vec::<u8>::new();
            encoding::bytes::merge(kind, &mut inner, &mut message, Default::default()).unwrap();
            encoding::bytes::encode(number, &add_field(&inner, &path[1..]), &mut changed);
        } else {
            encoding::skip_field(kind, number, &mut message, Default::default()).unwrap();
            changed.extend(&start[..start.len() - message.len()]);
        }
    }
    encoding::string::encode(999, &"from a later version".to_owned(), &mut changed);
    changed
}
