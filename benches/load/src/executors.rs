//! Executors that speak the real protocol, and report each task as done at once.

use std::time::Duration;

use gangway_client::Access;
use gangway_common::Amounts;
use gangway_common::protocol::{Hello, Order, Outcome, Registration, Report, Usage};
use gangway_proto::executor::Frame;
use gangway_proto::executor::control_client::ControlClient;
use gangway_proto::frames::Joiner;
use gangway_proto::session::{Down, Up};
use gangway_proto::transport::{self, MESSAGE_BYTES, SCHEDULER_NAME};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

const HEARTBEAT: Duration = Duration::from_secs(2);

/// Thousands of handshakes at once would time out, and these executors do not dial again.
static JOINING: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(32);

pub async fn run(access: Access, name: String, vcores: u32) -> anyhow::Result<()> {
    let registration = Registration { name, capacity: Amounts::vcores(vcores), ..Registration::default() };
    let hello = Box::new(Hello { registration, ..Hello::default() });
    let public_key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?.der_bytes().to_vec();
    let (up, frames) = mpsc::unbounded_channel();
    up.send(Frame::whole(Up::Hello { hello, public_key }.encode()))?;
    let joining = JOINING.acquire().await?;
    let connection =
        transport::connect(&access, &access.address, SCHEDULER_NAME).map_err(anyhow::Error::msg)?;
    let mut down = ControlClient::new(connection)
        .max_decoding_message_size(MESSAGE_BYTES)
        .session(UnboundedReceiverStream::new(frames))
        .await?
        .into_inner();
    drop(joining);
    let (mut heartbeats, mut first) = (tokio::time::interval(HEARTBEAT), 1);
    let mut joiner = Joiner::default();
    loop {
        let frame = tokio::select! {
            frame = down.message() => frame?.ok_or_else(|| anyhow::anyhow!("the scheduler has gone"))?,
            _ = heartbeats.tick() => {
                up.send(Frame::whole(Up::Heartbeat(Duration::ZERO).encode()))?;
                continue;
            }
        };
        let Some((messages, _)) = joiner.take::<Vec<Down>>(frame).await? else { continue };
        let dispatches = messages.into_iter().flat_map(|message| match message {
            Down::Order(Order::Dispatch(dispatch)) => vec![dispatch],
            Down::Order(Order::Prefetch { dispatches, .. }) => dispatches,
            _ => Vec::new(),
        });
        let (outcome, usage) =
            (Outcome::Succeeded { digest: 1 }, Some(Usage { peak_memory_kib: 1, ..Usage::default() }));
        let ran = Duration::from_micros(1);
        let reports: Vec<_> = dispatches
            .map(|dispatch| Report::Ended { id: dispatch.id, outcome: outcome.clone(), ran, usage })
            .collect();
        if let count @ 1.. = reports.len() as u64 {
            up.send(Frame::whole(Up::Reports { first, reports }.encode()))?;
            first += count;
        }
    }
}
