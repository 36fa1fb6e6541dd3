//! What journals of format 1 hold, in postcard, where later ones hold something else.

use serde::{Deserialize, Serialize};

use super::executor::{self, Registration};
use super::placement::Amounts;
use super::questions::{Answer, Input, InputFile, Origin};

#[derive(Serialize, Deserialize)]
pub struct File {
    path: Vec<u8>,
    size: u64,
    modified_nanos: i64,
}

pub fn answer(files: Vec<File>) -> Answer {
    let upgrade = |File { path, size, modified_nanos }| InputFile {
        origin: Origin::Path { path, modified_nanos },
        size,
        compression: None,
    };
    Answer::Input(Input { files: files.into_iter().map(upgrade).collect(), ..Input::default() })
}

#[derive(Deserialize)]
pub struct Executor {
    name: String,
    home: String,
    address: String,
    vcores: u32,
    memory: u64,
    cordoned: bool,
}

impl From<Executor> for executor::Executor {
    fn from(Executor { name, home, address, vcores, memory, cordoned }: Executor) -> Self {
        let capacity = Amounts { vcores, memory, ..Amounts::default() };
        let registration = Registration { name, home, address, capacity, ..Registration::default() };
        executor::Executor { registration, cordoned, ..Default::default() }
    }
}
