use std::process::ExitCode;

use anyhow::Context;
use gangway_client::Access;

use crate::discovery::ClusterArgs;
use crate::print;
use crate::tunnel::Tunnel;

/// Print a link to the dashboard, which works on this machine until Ctrl-C
#[derive(clap::Args)]
pub struct Args {
    /// The local port to use, such as one that ssh forwards [default: any]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> anyhow::Result<ExitCode> {
        cluster.client()?.pools().await?;
        let tunnel = Tunnel::open(Access::load(&cluster.path()?)?, self.port).await;
        let tunnel =
            tunnel.with_context(|| format!("cannot listen on port {}; choose another --port", self.port))?;
        print::result(tunnel.link()?)?;
        print::note(format_args!(
            "Whoever has this link's token can see every job and its logs. Ctrl-C closes the port."
        ));
        match tunnel.run().await? {}
    }
}
