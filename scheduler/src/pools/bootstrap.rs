//! The shell script that starts an executor on a host which may not have one. Every provider runs it.

use std::path::{Path, PathBuf};

use gangway_common::Digest;
use gangway_proto::access::Access;
use gangway_proto::transport::SCHEDULER_NAME;

pub const EXECUTOR: &str = "gangway-executor";
pub const ARCHIVE_PATH: &str = "/executor.tar";

/// Where the executor comes from.
#[derive(Clone, Debug)]
pub enum Program {
    /// The host's own if it has one, and otherwise the scheduler's.
    Installed,
    /// The one beside the scheduler's own program, on this host.
    Sibling,
    Served,
    Archive(String, Option<Digest>),
}

/// The executor that was installed together with this program.
pub fn sibling() -> PathBuf {
    std::env::current_exe().unwrap_or_default().with_file_name(EXECUTOR)
}

#[derive(Clone)]
pub struct Bootstrap {
    pub access: Access,
    pub program: Program,
    pub work_dir: Option<String>,
    pub flags: Vec<String>,
    pub pooled: bool,
}

impl Bootstrap {
    /// It holds the executor token, and passes its own arguments on to the executor.
    pub fn script(&self, name: Option<&str>) -> String {
        self.script_for(name, None)
    }

    /// An executor that is given the scheduler's own `access_file` outlasts a change of credentials.
    pub fn script_for(&self, name: Option<&str>, access_file: Option<&Path>) -> String {
        let quoted = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"");
        let served = [
            format!("header = \"authorization: Bearer {}\"", quoted(&self.access.token)),
            format!("connect-to = \"::{}\"", quoted(self.access.addresses().next().unwrap_or_default())),
            "noproxy = \"*\"".into(),
            // The scheduler offers only HTTP/2 by name, which not every curl speaks.
            "no-alpn".into(),
        ];
        let (uri, sha256, curl_settings, ca) = match &self.program {
            Program::Archive(uri, digest) => {
                (quoted(uri), digest.map(|digest| digest.to_string()), String::new(), "")
            }
            _ => {
                (format!("https://{SCHEDULER_NAME}{ARCHIVE_PATH}"), None, served.join("\n"), &*self.access.ca)
            }
        };
        let program = match self.program {
            Program::Installed => EXECUTOR.into(),
            Program::Sibling => sibling().to_string_lossy().into_owned(),
            Program::Served | Program::Archive(..) => String::new(),
        };
        let settings = [
            ("access", &*serde_json::to_string(&self.access).unwrap_or_default()),
            ("access_file", &access_file.map(Path::to_string_lossy).unwrap_or_default()),
            ("program", &program),
            ("uri", &uri),
            ("sha256", &sha256.unwrap_or_default()),
            ("curl_settings", &curl_settings),
            ("ca", ca),
            ("pooled", if self.pooled { "yes" } else { "" }),
            ("work_dir", self.work_dir.as_deref().unwrap_or_default()),
        ];
        let settings = settings.map(|(variable, value)| format!("{variable}={}\n", quote(value))).concat();
        let flags: Vec<_> = name
            .map(|name| format!("--name={name}"))
            .iter()
            .chain(&self.flags)
            .map(|flag| quote(flag))
            .collect();
        // With no stdin, since that may be this script.
        format!(
            "#!/bin/sh\n# Starts a Gangway executor.\n{}\n{settings}\nmain {} \"$@\" </dev/null\n",
            include_str!("bootstrap.sh"),
            flags.join(" ")
        )
    }
}

fn quote(word: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default().into_owned()
}
