//! One writer's stream to its readers on one executor. Within an executor it skips the network.

use gangway_common::ExecutorId;
use gangway_common::protocol::Outcome;
use gangway_proto::executor::{Channel, Delivery};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::Exchange;
use super::inbox::Recipients;

pub enum Link {
    Local(Recipients),
    Remote {
        deliveries: mpsc::Sender<Delivery>,
        call: AbortOnDropHandle<Result<(), String>>,
    },
    /// Its readers want no more.
    Finished,
}

impl Link {
    pub fn open(exchange: &Exchange, to: ExecutorId, channel: Channel) -> Result<Link, Outcome> {
        if to == exchange.id() {
            return Ok(Link::Local(exchange.inboxes.recipients(channel)));
        }
        let peer = exchange.peers.get(to).map_err(broken)?;
        let (deliveries, stream) = mpsc::channel(2);
        let opening = Delivery { channel: Some(channel), ..Delivery::default() };
        _ = deliveries.try_send(opening.clone());
        let call = async move {
            let mut client = peer.client.clone();
            let pushed = peer.unless_gone(client.push(ReceiverStream::new(stream))).await;
            let Err(status) = pushed else { return Ok(()) };
            // The peer may have restarted, since its readers have all ended. A push with no data succeeds only then.
            let asked = peer.unless_gone(client.push(tokio_stream::once(opening))).await;
            asked.map(drop).map_err(|_| peer.describe(&status))
        };
        Ok(Link::Remote { deliveries, call: AbortOnDropHandle::new(tokio::spawn(call)) })
    }

    pub async fn send(&mut self, delivery: Delivery) -> Result<(), Outcome> {
        match self {
            Link::Local(recipients) => recipients.deliver(delivery).await,
            Link::Remote { deliveries, call } => tokio::select! {
                biased;
                result = call => return self.finish_with(result),
                Ok(()) = deliveries.send(delivery) => {}
            },
            Link::Finished => {}
        }
        Ok(())
    }

    pub async fn is_finished(&mut self) -> Result<bool, Outcome> {
        match self {
            Link::Local(recipients) => Ok(recipients.are_finished()),
            Link::Remote { call, .. } if !call.is_finished() => Ok(false),
            _ => self.confirm().await.map(|()| true),
        }
    }

    /// Waits until the other executor has taken all that it wants.
    pub async fn confirm(&mut self) -> Result<(), Outcome> {
        let Link::Remote { call, .. } = self else { return Ok(()) };
        let result = call.await;
        self.finish_with(result)
    }

    fn finish_with(
        &mut self,
        result: Result<Result<(), String>, tokio::task::JoinError>,
    ) -> Result<(), Outcome> {
        *self = Link::Finished;
        result.map_err(|error| error.to_string()).flatten().map_err(broken)
    }
}

fn broken(cause: String) -> Outcome {
    Outcome::Interrupted(format!("the stream to its readers broke: {cause}"))
}
