//! The other executors, with one connection to each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use gangway_common::ExecutorId;
use gangway_proto::access::Access;
use gangway_proto::executor as wire;
use gangway_proto::executor::exchange_client::ExchangeClient;
use gangway_proto::transport::{self, Connection, MESSAGE_BYTES};
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

/// A brief fault in the network should not cost a rerun.
const REDIALS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1000)];
/// Each restart of a peer breaks a call once. A path that breaks every call must not be tried for ever.
const MOST_BREAKS: usize = 50;

#[derive(Default)]
pub struct Peers {
    /// This executor's id, its address and what it shows to peers, once it has registered.
    own: RwLock<Option<(ExecutorId, String, Access)>>,
    known: DashMap<ExecutorId, Known>,
    unreachable: Unreachable,
}

/// The peers that calls have not got through to, each with the cause.
type Unreachable = Arc<Mutex<BTreeMap<ExecutorId, String>>>;

struct Known {
    address: String,
    peer: Option<Peer>,
}

#[derive(Clone)]
pub struct Peer {
    pub client: ExchangeClient<Connection>,
    pub address: String,
    id: ExecutorId,
    gone: CancellationToken,
    unreachable: Unreachable,
}

impl Peers {
    pub(super) fn set_own(&self, id: ExecutorId, address: String, access: Access) {
        *self.own.write() = Some((id, address, access));
        self.known.iter_mut().for_each(|mut known| known.peer = None);
    }

    pub(super) fn own_id(&self) -> ExecutorId {
        self.own.read().as_ref().map(|&(id, ..)| id).unwrap_or_default()
    }

    pub fn ca(&self) -> String {
        self.own.read().as_ref().map(|(.., access)| access.ca.clone()).unwrap_or_default()
    }

    pub fn add(&self, id: ExecutorId, address: String) {
        self.known.entry(id).or_insert(Known { address, peer: None });
    }

    /// Breaks off every call to it.
    pub fn remove(&self, id: ExecutorId) {
        self.known.remove(&id).and_then(|(_, known)| known.peer).inspect(|peer| peer.gone.cancel());
    }

    /// Since this was last called.
    pub fn take_unreachable(&self) -> BTreeMap<ExecutorId, String> {
        std::mem::take(&mut self.unreachable.lock())
    }

    pub fn host(&self, id: ExecutorId) -> String {
        let own =
            self.own.read().as_ref().filter(|(own, ..)| *own == id).map(|(_, address, _)| address.clone());
        let address = own.or_else(|| self.address(id));
        transport::host(&address.unwrap_or_default()).to_owned()
    }

    pub(super) fn address(&self, id: ExecutorId) -> Option<String> {
        self.known.get(&id).map(|known| known.address.clone())
    }

    pub(super) fn is_known(&self, id: ExecutorId) -> bool {
        self.known.contains_key(&id)
    }

    pub(super) fn get(&self, id: ExecutorId) -> Result<Peer, String> {
        let own = self.own.read();
        let (Some(mut known), Some((_, _, access))) = (self.known.get_mut(&id), &*own) else {
            return Err("the executor at the other end has gone".into());
        };
        if let Some(peer) = &known.peer {
            return Ok(peer.clone());
        }
        let connection = transport::connect(access, &known.address, &transport::executor_name(id))?;
        let client = ExchangeClient::new(connection).max_decoding_message_size(MESSAGE_BYTES);
        let peer = Peer {
            client,
            address: known.address.clone(),
            id,
            gone: CancellationToken::new(),
            unreachable: self.unreachable.clone(),
        };
        Ok(known.peer.insert(peer).clone())
    }

    pub(super) fn save(&self) -> Vec<wire::Peer> {
        // The executor's own identity comes back when it serves again.
        let Peers { own: _, known, unreachable: _ } = self;
        known
            .iter()
            .map(|known| wire::Peer { executor: known.key().0, address: known.address.clone() })
            .collect()
    }
}

impl Peer {
    /// Waits for a call, unless the scheduler gives the peer up first.
    pub(super) async fn unless_gone<T>(
        &self,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        self.gone
            .run_until_cancelled(call)
            .await
            .unwrap_or_else(|| Err(Status::aborted("it has been given up")))
    }

    /// For a call that has failed for good.
    pub(super) fn describe(&self, status: &Status) -> String {
        let cause = format!("{}: {}", self.address, transport::describe(status));
        if status.code() == Code::Unavailable {
            self.unreachable.lock().insert(self.id, cause.clone());
        }
        format!("the executor at {cause}")
    }
}

/// Says whether a call that is safe to repeat is worth another try.
#[derive(Default)]
pub(super) struct Patience {
    redials: usize,
    breaks: usize,
}

impl Patience {
    /// If so, it first waits a moment.
    pub async fn allows_another_try(&mut self, status: &Status) -> bool {
        let pause = match status.code() {
            Code::Unavailable => {
                self.redials += 1;
                REDIALS.get(self.redials - 1)
            }
            // A connection that was open has broken, which is how a peer's restart looks from here.
            Code::Unknown | Code::Cancelled | Code::Internal => {
                self.breaks += 1;
                REDIALS.first().filter(|_| self.breaks <= MOST_BREAKS)
            }
            _ => None,
        };
        let Some(&pause) = pause else { return false };
        tokio::time::sleep(pause).await;
        true
    }
}
