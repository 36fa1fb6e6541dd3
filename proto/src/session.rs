//! The messages of an executor's session, as the programs at its two ends hold them. `control.proto` has them as
//! they travel.

use std::time::Duration;

use gangway_common::protocol::{Hello, Order, Report};
use gangway_common::{ExecutorId, JobId, StageId};
use prost::Message;

use crate::convert::{Unreadable, nanos, required};
use crate::executor::{self as wire, Frame, down, order, up};
use crate::frames::{self, Decode, off_loop};

/// The header in which an executor that is reconnecting gives its id.
pub const EXECUTOR_KEY: &str = "gangway-executor";

/// From an executor.
#[derive(Clone, Debug)]
pub enum Up {
    /// `public_key` is an ECDSA P-256 key, for the executor's certificate.
    Hello { hello: Box<Hello>, public_key: Vec<u8> },
    /// Reports numbered from `first`.
    Reports { first: u64, reports: Vec<Report> },
    /// Holds a time on the executor's own clock.
    Heartbeat(Duration),
    /// What it has been sent and will not carry out, in words.
    Refused(String),
    /// Stands for a message of a later version.
    Unknown,
}

/// From the scheduler, which sends them in lists.
#[derive(Clone, Debug)]
pub enum Down {
    /// The orders that bring the executor up to date follow in the same list.
    Welcome {
        id: ExecutorId,
        reports: u64,
        certificate: String,
        timeout: Duration,
    },
    Order(Order),
    /// The reports up to this number need not be kept any longer.
    Committed(u64),
    /// Returns a heartbeat: the executor will not be given up until its timeout after that time.
    Heard(Duration),
    /// The address of every scheduler that may lead.
    Schedulers(Vec<String>),
    /// Stands for one message that could not be read, so that the others of its list still are.
    Unreadable(UnreadableOrder),
}

#[derive(Clone, Debug)]
pub struct UnreadableOrder {
    pub job: Option<JobId>,
    /// If it is a question, the stage that waits for an answer.
    pub asks_about: Option<StageId>,
    pub cause: Unreadable,
}

impl Up {
    pub fn encode(self) -> Vec<u8> {
        wire::Up::from(self).encode_to_vec()
    }

    /// An answer can list a million files, so it is encoded away from the event loop.
    pub async fn into_frames(self) -> impl Iterator<Item = Frame> + Send {
        let is_answer = |report: &Report| matches!(report, Report::Answered { answer: Ok(_), .. });
        let bytes = match &self {
            Up::Reports { reports, .. } if reports.iter().any(is_answer) => off_loop(|| self.encode()).await,
            _ => self.encode(),
        };
        frames::split(vec![bytes.into()])
    }
}

impl From<Up> for wire::Up {
    fn from(message: Up) -> Self {
        let kind = match message {
            Up::Hello { hello, public_key } => {
                up::Kind::Hello(Box::new(wire::Hello { public_key: public_key.into(), ..(&*hello).into() }))
            }
            Up::Reports { first, reports } => up::Kind::Reports(wire::Reports {
                first,
                reports: reports.into_iter().map(Into::into).collect(),
            }),
            Up::Heartbeat(time) => up::Kind::Heartbeat(nanos(time)),
            Up::Refused(what) => up::Kind::Refused(what),
            Up::Unknown => return wire::Up { kind: None },
        };
        wire::Up { kind: Some(kind) }
    }
}

impl Decode for Up {
    fn decode(bytes: &[u8]) -> Result<Up, Unreadable> {
        Ok(match wire::Up::decode(bytes)?.kind {
            Some(up::Kind::Hello(hello)) => {
                Up::Hello { public_key: hello.public_key.to_vec(), hello: Box::new((*hello).try_into()?) }
            }
            Some(up::Kind::Reports(wire::Reports { first, reports })) => {
                // One that cannot be read keeps its place, so that the others keep their numbers.
                let read = |report| {
                    Report::try_from(report)
                        .unwrap_or_else(|cause: Unreadable| Report::Unreadable(cause.to_string()))
                };
                Up::Reports { first, reports: reports.into_iter().map(read).collect() }
            }
            Some(up::Kind::Heartbeat(time)) => Up::Heartbeat(Duration::from_nanos(time)),
            Some(up::Kind::Refused(what)) => Up::Refused(what),
            None => Up::Unknown,
        })
    }
}

impl Down {
    /// Adds it to an encoded list. In protobuf, two lists one after the other read as one.
    pub fn append_to(&self, list: &mut Vec<u8>) {
        let one = wire::DownList { messages: vec![self.into()] };
        one.encode(list).expect("a vector has room for any message");
    }

    /// For a message that is known to be short.
    pub fn to_frame(&self) -> Frame {
        let mut list = Vec::new();
        self.append_to(&mut list);
        Frame::whole(list)
    }

    fn unreadable(cause: Unreadable) -> Down {
        Down::Unreadable(UnreadableOrder { job: None, asks_about: None, cause })
    }

    fn of_order(order: wire::Order) -> Down {
        let job = (order.job != 0).then_some(JobId(order.job));
        let asks_about = match &order.kind {
            Some(order::Kind::Ask(ask)) => Some(StageId(ask.stage)),
            _ => None,
        };
        match order.try_into() {
            Ok(order) => Down::Order(order),
            Err(cause) => Down::Unreadable(UnreadableOrder { job, asks_about, cause }),
        }
    }
}

impl From<&Down> for wire::Down {
    fn from(message: &Down) -> Self {
        let kind = match message {
            Down::Welcome { id, reports, certificate, timeout } => down::Kind::Welcome(wire::Welcome {
                executor: id.0,
                reports: *reports,
                certificate: certificate.clone(),
                timeout_nanos: nanos(*timeout),
            }),
            Down::Order(order) => down::Kind::Order(order.into()),
            Down::Committed(number) => down::Kind::Committed(*number),
            Down::Heard(time) => down::Kind::Heard(nanos(*time)),
            Down::Schedulers(addresses) => {
                down::Kind::Schedulers(wire::Schedulers { addresses: addresses.clone() })
            }
            Down::Unreadable(_) => return wire::Down { kind: None },
        };
        wire::Down { kind: Some(kind) }
    }
}

impl TryFrom<wire::Down> for Down {
    type Error = Unreadable;

    fn try_from(wire::Down { kind }: wire::Down) -> Result<Down, Unreadable> {
        Ok(match kind {
            Some(down::Kind::Welcome(wire::Welcome { executor, reports, certificate, timeout_nanos })) => {
                let timeout = required((timeout_nanos > 0).then_some(timeout_nanos), "a welcome's timeout")?;
                Down::Welcome {
                    id: ExecutorId(executor),
                    reports,
                    certificate,
                    timeout: Duration::from_nanos(timeout),
                }
            }
            Some(down::Kind::Order(order)) => Down::of_order(order),
            Some(down::Kind::Committed(number)) => Down::Committed(number),
            Some(down::Kind::Heard(time)) => Down::Heard(Duration::from_nanos(time)),
            Some(down::Kind::Schedulers(wire::Schedulers { addresses })) => Down::Schedulers(addresses),
            None => Down::unreadable(Unreadable::unknown("a message's kind")),
        })
    }
}

impl Decode for Vec<Down> {
    fn decode(bytes: &[u8]) -> Result<Vec<Down>, Unreadable> {
        wire::DownList::decode(bytes)?.messages.into_iter().map(Down::try_from).collect()
    }
}
