//! What the executor serves to its peers.

use std::collections::VecDeque;
use std::net::TcpListener;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use gangway_common::ExecutorId;
use gangway_proto::access::Access;
use gangway_proto::executor::exchange_server::{self, ExchangeServer};
use gangway_proto::executor::{
    Arrival, Copied, CopyRequest, Delivery, Entries, FetchRequest, Fetched, Pushed,
};
use gangway_proto::transport::{self, RequireToken};
use gangway_proto::version::RequireNearVersion;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status, Streaming};

use super::Exchange;
use super::store::{Indexed, PartitionReader};
use crate::off_loop::off_loop;

/// Well above a chunk that is cut into the most pieces that it can be.
const DELIVERY_BYTES: usize = 16 << 20;

pub(super) type FetchStream = BoxStream<'static, Result<Fetched, Status>>;

/// What an executor needs in order to deal with its peers.
pub struct Identity {
    pub id: ExecutorId,
    pub address: String,
    pub access: Access,
    pub certificate: String,
    pub key: String,
}

pub fn serve(
    exchange: &Arc<Exchange>,
    listener: TcpListener,
    identity: Identity,
) -> anyhow::Result<AbortOnDropHandle<()>> {
    let service = ExchangeServer::new(Service(exchange.clone())).max_decoding_message_size(DELIVERY_BYTES);
    let server = transport::server()
        .add_service(InterceptedService::new(
            service,
            RequireNearVersion(RequireToken::of_executors(&identity.access.token)),
        ))
        .serve_with_incoming(transport::incoming(listener, &identity.certificate, &identity.key)?);
    exchange.peers.set_own(identity.id, identity.address, identity.access);
    let serve = async { _ = server.await.inspect_err(|error| tracing::error!(%error, "cannot serve peers")) };
    Ok(AbortOnDropHandle::new(tokio::spawn(serve)))
}

pub(super) fn read(exchange: &Exchange, request: FetchRequest) -> Result<FetchStream, Status> {
    Ok(partition_of(&request, exchange.stores.find(request.job, request.stage, &request.producers)?))
}

pub(super) fn partition_of<F: Indexed>(request: &FetchRequest, files: VecDeque<Arc<F>>) -> FetchStream {
    let reader = PartitionReader::new(request.outlet, request.partition, request.skip, files);
    let step = |mut reader: PartitionReader<F>| async move {
        if reader.is_done() {
            return Ok(None);
        }
        let read = move || Ok(Some((Fetched { blocks: reader.next_blocks()? }, reader)));
        off_loop(read).await.map_err(|error| Status::data_loss(error.to_string()))
    };
    futures::stream::try_unfold(reader, step).boxed()
}

struct Service(Arc<Exchange>);

#[tonic::async_trait]
impl exchange_server::Exchange for Service {
    type FetchStream = FetchStream;
    type CopyStream = BoxStream<'static, Result<Copied, Status>>;

    async fn push(&self, request: Request<Streaming<Delivery>>) -> Result<Response<Pushed>, Status> {
        let mut deliveries = request.into_inner();
        let channel = deliveries.message().await?.and_then(|first| first.channel);
        let recipients = self
            .0
            .inboxes
            .recipients(channel.ok_or_else(|| Status::invalid_argument("a push starts with its channel"))?);
        let pass_on = async {
            while let Some(delivery) = deliveries.message().await? {
                let end = delivery.end;
                recipients.deliver(delivery).await;
                if end {
                    return Ok(());
                }
            }
            Err(Status::aborted("the writer stopped before its end"))
        };
        tokio::select! {
            biased;
            () = recipients.finished() => {}
            passed = pass_on => passed?,
        }
        Ok(Response::new(Pushed {}))
    }

    async fn copy(&self, request: Request<CopyRequest>) -> Result<Response<Self::CopyStream>, Status> {
        let CopyRequest { job, stage, producers } = request.into_inner();
        Ok(Response::new(super::handover::pieces(self.0.stores.find(job, stage, &producers)?).boxed()))
    }

    async fn meet(&self, request: Request<Arrival>) -> Result<Response<Entries>, Status> {
        self.0.meetings.receive(request.into_inner()).await.map(Response::new)
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Result<Response<FetchStream>, Status> {
        read(&self.0, request.into_inner()).map(Response::new)
    }
}
