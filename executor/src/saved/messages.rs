//! The saved state, as protobuf messages. Binaries of different versions write and read them, so a tag is never
//! reused, and a new field must mean the old behaviour when it is absent.

use gangway_proto::executor as wire;
use prost::Message;

/// A position in [`Parcel::descriptors`].
pub type File = u32;
/// A position in [`Parcel::paths`].
pub type Path = u32;
/// A position in [`Parcel::shared`].
pub type Shared = u32;

/// All that crosses the `exec`. Other messages refer to its three lists by position.
#[derive(Message)]
pub struct Parcel {
    #[prost(message, required, tag = 1)]
    pub executor: Executor,
    #[prost(int32, repeated, tag = 2)]
    pub descriptors: Vec<i32>,
    /// The files and folders that are in use. Whatever else the work folder holds is deleted.
    #[prost(bytes = "vec", repeated, tag = 3)]
    pub paths: Vec<Vec<u8>>,
    /// Encoded messages for what several tasks share.
    #[prost(bytes = "vec", repeated, tag = 4)]
    pub shared: Vec<Vec<u8>>,
}

#[derive(Message)]
pub struct Executor {
    /// The path that it was first started by.
    #[prost(bytes = "vec", tag = 1)]
    pub program: Vec<u8>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, required, tag = 3)]
    pub capacity: wire::Amounts,
    #[prost(string, repeated, tag = 4)]
    pub gpus: Vec<String>,
    #[prost(uint64, optional, tag = 5)]
    pub leave_at_nanos: Option<u64>,
    #[prost(message, required, tag = 6)]
    pub work_dir: WorkDir,
    #[prost(message, required, tag = 7)]
    pub sandbox: Sandbox,
    #[prost(message, required, tag = 8)]
    pub life: Life,
    /// Each has a byte to read if the old binary has had SIGTERM, or SIGINT, at any time up to its `exec`.
    #[prost(uint32, optional, tag = 9)]
    pub terminated: Option<File>,
    #[prost(uint32, optional, tag = 10)]
    pub interrupted: Option<File>,
}

#[derive(Message)]
pub struct Life {
    /// How many restarts are over, made or refused, counting this one.
    #[prost(uint32, tag = 1)]
    pub restarts: u32,
    /// Absent if it has not registered yet.
    #[prost(message, optional, tag = 2)]
    pub identity: Option<Identity>,
    #[prost(message, required, tag = 3)]
    pub services: Services,
    #[prost(message, repeated, tag = 4)]
    pub tasks: Vec<Task>,
}

#[derive(Message)]
pub struct WorkDir {
    #[prost(bytes = "vec", tag = 1)]
    pub dir: Vec<u8>,
    #[prost(uint32, tag = 2)]
    pub held: File,
    #[prost(uint32, tag = 3)]
    pub lock: File,
    #[prost(string, tag = 4)]
    pub home: String,
    #[prost(uint64, tag = 5)]
    pub disk_quota: u64,
    #[prost(uint64, tag = 6)]
    pub cache_size: u64,
}

#[derive(Message)]
pub struct Sandbox {
    #[prost(message, optional, tag = 1)]
    pub cgroup: Option<Cgroup>,
    #[prost(uint64, optional, tag = 2)]
    pub open_files: Option<u64>,
}

#[derive(Message)]
pub struct Cgroup {
    #[prost(bytes = "vec", tag = 1)]
    pub folder: Vec<u8>,
    #[prost(bool, tag = 2)]
    pub unified: bool,
}

#[derive(Message)]
pub struct Identity {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub life: u64,
    /// In PEM, like the certificate.
    #[prost(string, tag = 3)]
    pub key: String,
    #[prost(string, tag = 4)]
    pub certificate: String,
    /// The access file as it last was, since a cleaner can have taken it.
    #[prost(string, tag = 5)]
    pub access: String,
    #[prost(uint32, tag = 6)]
    pub listener: File,
    #[prost(string, tag = 7)]
    pub address: String,
    #[prost(string, repeated, tag = 8)]
    pub schedulers: Vec<String>,
}

#[derive(Message)]
pub struct Services {
    #[prost(message, required, tag = 1)]
    pub outbox: Outbox,
    #[prost(string, optional, tag = 2)]
    pub unhealthy: Option<String>,
    #[prost(message, required, tag = 3)]
    pub cache: Cache,
    #[prost(message, required, tag = 4)]
    pub exchange: Exchange,
    #[prost(message, repeated, tag = 5)]
    pub shares: Vec<Share>,
}

#[derive(Message)]
pub struct Outbox {
    /// The number of the report before the first of `reports`.
    #[prost(uint64, tag = 1)]
    pub committed: u64,
    #[prost(message, repeated, tag = 2)]
    pub reports: Vec<Report>,
}

#[derive(Message)]
pub struct Report {
    #[prost(message, required, tag = 1)]
    pub report: wire::Report,
    #[prost(message, optional, tag = 2)]
    pub ends: Option<wire::HeldAttempt>,
    #[prost(uint32, tag = 3)]
    pub room: u32,
}

#[derive(Message)]
pub struct Share {
    #[prost(uint64, tag = 1)]
    pub attempt: u64,
    #[prost(uint32, tag = 2)]
    pub number: u32,
    #[prost(bool, tag = 3)]
    pub gang: bool,
    #[prost(uint64, tag = 4)]
    pub since_nanos: u64,
    #[prost(bool, tag = 5)]
    pub paused: bool,
    #[prost(bool, tag = 6)]
    pub stopped: bool,
    #[prost(message, repeated, tag = 7)]
    pub tasks: Vec<wire::TaskAttempt>,
}

#[derive(Message)]
pub struct Cache {
    #[prost(message, repeated, tag = 1)]
    pub artifacts: Vec<Cached>,
    #[prost(bool, tag = 2)]
    pub has_cleaner: bool,
}

#[derive(Message)]
pub struct Cached {
    #[prost(string, tag = 1)]
    pub sha256: String,
    #[prost(bool, tag = 2)]
    pub unpacked: bool,
    #[prost(uint32, tag = 3)]
    pub root: Path,
    #[prost(uint64, tag = 4)]
    pub bytes: u64,
    #[prost(message, repeated, tag = 5)]
    pub entries: Vec<CachedEntry>,
}

/// A folder, unless it is a link or a file.
#[derive(Message)]
pub struct CachedEntry {
    #[prost(bytes = "vec", tag = 1)]
    pub path: Vec<u8>,
    #[prost(bytes = "vec", optional, tag = 2)]
    pub link: Option<Vec<u8>>,
    #[prost(message, optional, tag = 3)]
    pub file: Option<CachedFile>,
}

#[derive(Message)]
pub struct CachedFile {
    #[prost(uint32, tag = 1)]
    pub mode: u32,
    #[prost(message, required, tag = 2)]
    pub modified: prost_types::Timestamp,
    #[prost(uint64, tag = 3)]
    pub inode: u64,
    #[prost(uint64, tag = 4)]
    pub len: u64,
    #[prost(int64, tag = 5)]
    pub changed_seconds: i64,
    #[prost(int64, tag = 6)]
    pub changed_nanos: i64,
    #[prost(uint64, tag = 7)]
    pub checksum: u64,
}

#[derive(Message)]
pub struct Exchange {
    #[prost(message, repeated, tag = 1)]
    pub peers: Vec<wire::Peer>,
    #[prost(message, repeated, tag = 2)]
    pub stores: Vec<Store>,
    #[prost(message, repeated, tag = 3)]
    pub shelf: Vec<Shelved>,
}

#[derive(Message)]
pub struct Shelved {
    #[prost(uint64, tag = 1)]
    pub job: u64,
    #[prost(uint64, tag = 2)]
    pub since_nanos: u64,
}

#[derive(Message)]
pub struct Store {
    #[prost(uint64, tag = 1)]
    pub job: u64,
    #[prost(message, repeated, tag = 2)]
    pub outputs: Vec<StoredOutput>,
    #[prost(message, repeated, tag = 3)]
    pub moves: Vec<Move>,
}

#[derive(Message)]
pub struct StoredOutput {
    #[prost(uint32, tag = 1)]
    pub stage: u32,
    #[prost(uint32, tag = 2)]
    pub task: u32,
    #[prost(uint64, tag = 3)]
    pub attempt: u64,
    #[prost(message, required, tag = 4)]
    pub stored: Stored,
}

#[derive(Message)]
pub struct Stored {
    #[prost(message, required, tag = 1)]
    pub file: ScratchFile,
    #[prost(message, repeated, tag = 2)]
    pub runs: Vec<wire::Run>,
}

#[derive(Message)]
pub struct ScratchFile {
    #[prost(uint32, optional, tag = 1)]
    pub path: Option<Path>,
    #[prost(uint32, optional, tag = 2)]
    pub open: Option<File>,
    #[prost(uint64, tag = 3)]
    pub len: u64,
}

#[derive(Message)]
pub struct Move {
    #[prost(uint32, tag = 1)]
    pub stage: u32,
    #[prost(uint32, tag = 2)]
    pub task: u32,
    #[prost(uint64, tag = 3)]
    pub attempt: u64,
    #[prost(uint64, tag = 4)]
    pub at_nanos: u64,
    #[prost(uint64, tag = 5)]
    pub to: u64,
}

/// A task whose process is running.
#[derive(Message)]
pub struct Task {
    #[prost(message, required, tag = 1)]
    pub assignment: Assignment,
    #[prost(message, required, tag = 2)]
    pub provisions: Provisions,
    #[prost(message, required, tag = 3)]
    pub named_inputs: NamedInputs,
    #[prost(message, required, tag = 4)]
    pub keeper: Keeper,
    /// Absent once it has been fed to its end.
    #[prost(message, optional, tag = 5)]
    pub stdin: Option<Stdin>,
    #[prost(message, required, tag = 6)]
    pub stdout: Stdout,
    #[prost(message, required, tag = 7)]
    pub log: Log,
    #[prost(message, optional, tag = 8)]
    pub pmi: Option<Pmi>,
}

#[derive(Message)]
pub struct Assignment {
    #[prost(message, required, tag = 1)]
    pub id: wire::TaskAttempt,
    #[prost(uint32, tag = 2)]
    pub number: u32,
    #[prost(bool, tag = 3)]
    pub gang: bool,
    #[prost(uint64, tag = 4)]
    pub ordered_at_nanos: u64,
    /// A [`Program`].
    #[prost(uint32, tag = 5)]
    pub program: Shared,
    /// A `wire::Answer`.
    #[prost(uint32, optional, tag = 6)]
    pub input: Option<Shared>,
    /// Each a `wire::Outputs`.
    #[prost(uint32, repeated, tag = 7)]
    pub outputs: Vec<Shared>,
    #[prost(message, repeated, tag = 8)]
    pub forwarded: Vec<wire::Forwarded>,
    /// A [`Ranks`].
    #[prost(uint32, optional, tag = 9)]
    pub ranks: Option<Shared>,
}

#[derive(Message)]
pub struct Program {
    #[prost(message, required, tag = 1)]
    pub plan: wire::Plan,
    #[prost(message, repeated, tag = 2)]
    pub stages: Vec<ProgramStage>,
}

#[derive(Message)]
pub struct ProgramStage {
    #[prost(uint32, tag = 1)]
    pub tasks: u32,
    #[prost(uint32, optional, tag = 2)]
    pub script: Option<Path>,
    #[prost(string, optional, tag = 3)]
    pub claim: Option<String>,
}

#[derive(Message)]
pub struct Ranks {
    #[prost(uint32, tag = 1)]
    pub world_size: u32,
    #[prost(uint32, repeated, tag = 2)]
    pub local: Vec<u32>,
    #[prost(uint64, repeated, tag = 3)]
    pub nodes: Vec<u64>,
    #[prost(message, required, tag = 4)]
    pub known: wire::Entries,
    #[prost(uint64, tag = 5)]
    pub barriers: u64,
    /// On the executor that hosts their barriers: what was pooled at the last one.
    #[prost(message, optional, tag = 6)]
    pub hosted: Option<wire::Entries>,
}

#[derive(Message)]
pub struct Provisions {
    #[prost(message, optional, tag = 1)]
    pub folder: Option<PrivateFolder>,
    /// Positions in the executor's list.
    #[prost(uint32, repeated, tag = 2)]
    pub gpus: Vec<u32>,
}

#[derive(Message)]
pub struct PrivateFolder {
    #[prost(uint32, tag = 1)]
    pub root: Path,
    #[prost(uint32, tag = 2)]
    pub bait: Path,
}

#[derive(Message)]
pub struct NamedInputs {
    #[prost(message, repeated, tag = 1)]
    pub files: Vec<ScratchFile>,
    #[prost(message, optional, tag = 2)]
    pub bait: Option<ScratchFile>,
}

#[derive(Message)]
pub struct Keeper {
    #[prost(uint32, tag = 1)]
    pub protocol: u32,
    #[prost(int32, tag = 2)]
    pub pid: i32,
    #[prost(string, tag = 3)]
    pub mark: String,
    #[prost(uint32, tag = 4)]
    pub socket: File,
    /// What has been read from the socket and not yet understood.
    #[prost(bytes = "vec", tag = 5)]
    pub received: Vec<u8>,
}

#[derive(Message)]
pub struct Stdin {
    #[prost(uint32, tag = 1)]
    pub pipe: File,
    /// With `index`, the piece of the input that is being written.
    #[prost(uint32, tag = 2)]
    pub origin: u32,
    #[prost(uint32, tag = 3)]
    pub index: u32,
    /// How much of that piece.
    #[prost(uint64, tag = 4)]
    pub written: u64,
    #[prost(bool, tag = 5)]
    pub has_header: bool,
    /// That piece's file, which may no longer be at its path.
    #[prost(uint32, optional, tag = 6)]
    pub file: Option<File>,
}

#[derive(Message)]
pub struct Stdout {
    #[prost(uint32, tag = 1)]
    pub pipe: File,
    #[prost(message, required, tag = 2)]
    pub digest: Digest,
    #[prost(message, required, tag = 3)]
    pub last_words: Newest,
    #[prost(message, optional, tag = 4)]
    pub outlets: Option<Outlets>,
    #[prost(message, optional, tag = 5)]
    pub part: Option<Part>,
}

#[derive(Message)]
pub struct Digest {
    #[prost(uint64, tag = 1)]
    pub seed: u64,
    #[prost(bytes = "vec", tag = 2)]
    pub pending: Vec<u8>,
}

#[derive(Message)]
pub struct Newest {
    #[prost(bytes = "vec", tag = 1)]
    pub bytes: Vec<u8>,
    #[prost(uint64, tag = 2)]
    pub dropped: u64,
}

#[derive(Message)]
pub struct Outlets {
    #[prost(message, repeated, tag = 1)]
    pub routers: Vec<Router>,
    #[prost(message, required, tag = 2)]
    pub stored: Stored,
}

#[derive(Message)]
pub struct Router {
    #[prost(uint32, tag = 1)]
    pub next_reader: u32,
    /// The start of a record whose end has not come.
    #[prost(bytes = "vec", tag = 2)]
    pub carried: Vec<u8>,
    #[prost(bool, tag = 3)]
    pub in_long_record: bool,
    #[prost(message, optional, tag = 4)]
    pub parser: Option<Parser>,
    #[prost(message, optional, tag = 5)]
    pub long_record: Option<LongRecord>,
}

#[derive(Message)]
pub struct Parser {
    #[prost(bytes = "vec", tag = 1)]
    pub carried: Vec<u8>,
    #[prost(uint64, tag = 2)]
    pub offset: u64,
    #[prost(bool, tag = 3)]
    pub quoted: bool,
    #[prost(uint64, tag = 4)]
    pub after_closing_quote: u64,
    #[prost(bool, tag = 5)]
    pub awaits_header: bool,
    #[prost(message, optional, tag = 6)]
    pub key: Option<Key>,
}

#[derive(Message)]
pub struct Key {
    #[prost(uint64, optional, tag = 1)]
    pub position: Option<u64>,
    #[prost(uint64, tag = 2)]
    pub columns: u64,
}

#[derive(Message)]
pub struct LongRecord {
    #[prost(message, required, tag = 1)]
    pub file: ScratchFile,
    #[prost(message, repeated, tag = 2)]
    pub parts: Vec<Kept>,
}

#[derive(Message)]
pub struct Kept {
    #[prost(uint64, tag = 1)]
    pub start: u64,
    #[prost(uint64, tag = 2)]
    pub end: u64,
    #[prost(uint64, tag = 3)]
    pub checksum: u64,
}

/// Either a file or an upload.
#[derive(Message)]
pub struct Part {
    #[prost(message, optional, tag = 1)]
    pub file: Option<PartFile>,
    #[prost(message, optional, tag = 2)]
    pub upload: Option<Upload>,
}

#[derive(Message)]
pub struct PartFile {
    #[prost(uint32, tag = 1)]
    pub path: Path,
    #[prost(uint32, tag = 2)]
    pub open: File,
}

#[derive(Message)]
pub struct Upload {
    #[prost(bytes = "vec", tag = 1)]
    pub unsent: Vec<u8>,
    #[prost(string, optional, tag = 2)]
    pub id: Option<String>,
    #[prost(string, tag = 3)]
    pub marker: String,
    #[prost(string, repeated, tag = 4)]
    pub parts: Vec<String>,
}

#[derive(Message)]
pub struct Log {
    #[prost(uint32, tag = 1)]
    pub pipe: File,
    #[prost(uint64, tag = 2)]
    pub head_bytes: u64,
}

#[derive(Message)]
pub struct Pmi {
    #[prost(uint32, tag = 1)]
    pub socket: File,
    #[prost(bytes = "vec", tag = 2)]
    pub unanswered: Vec<u8>,
    /// What the rank has put since the last barrier.
    #[prost(message, required, tag = 3)]
    pub own: wire::Entries,
}
