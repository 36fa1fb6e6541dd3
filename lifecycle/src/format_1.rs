//! What journals of format 1 hold, where later ones hold something else.

use gangway_common::Amounts;
use gangway_common::protocol::Registration;
use gangway_common::questions::{Input, InputFile, Origin};
use serde::{Deserialize, Serialize};

use crate::StoredExecutor;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    path: Vec<u8>,
    size: u64,
    modified_nanos: i64,
}

pub(crate) fn input(files: &[File]) -> Input {
    let upgrade = |File { path, size, modified_nanos }| InputFile {
        origin: Origin::Path { path, modified_nanos },
        size,
        compression: None,
    };
    Input { files: files.iter().cloned().map(upgrade).collect(), ..Input::default() }
}

#[derive(Deserialize)]
pub struct Executor {
    name: String,
    home: String,
    address: String,
    vcores: u32,
    memory: u64,
    draining: bool,
}

impl From<Executor> for StoredExecutor {
    fn from(Executor { name, home, address, vcores, memory, draining }: Executor) -> Self {
        let capacity = Amounts { memory, ..Amounts::vcores(vcores) };
        let registration = Registration { name, home, address, capacity, ..Registration::default() };
        StoredExecutor { registration, draining, ..StoredExecutor::default() }
    }
}
