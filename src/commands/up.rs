use std::io::IsTerminal;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use gangway_common::units::count;
use gangway_proto::transport;
use gangway_scheduler::{EXECUTOR_ACCESS, JOIN_SCRIPT};

use crate::daemon::{self, ExecutorArgs, LogArgs, SchedulerArgs};
use crate::private::InProcess;
use crate::tunnel::Tunnel;
use crate::{discovery, print};

/// Run a scheduler and a local executor, until Ctrl-C
#[derive(clap::Args)]
pub struct Args {
    /// Where the cluster's state is kept [default: gangway/cluster in the user's state folder]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    scheduler: SchedulerArgs,
    #[command(flatten)]
    executor: ExecutorArgs,
    #[command(flatten)]
    log: LogArgs,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        self.log.start("warn");
        let dir = match self.state_dir {
            Some(dir) => dir,
            None => daemon::user_state_dir()?.join("cluster"),
        };
        let cluster =
            InProcess::start(self.scheduler.config(dir)?, &self.executor, daemon::signals()?.controls()?)
                .await?;
        let announced = discovery::announce(&cluster.client_access);
        let (client, executor) =
            (cluster.client_access.display(), cluster.client_access.with_file_name(EXECUTOR_ACCESS));
        let this_user = match &announced {
            Ok(_) => "This user's `gangway` commands now use it. Elsewhere".to_owned(),
            Err(error) => format!("It is not this user's default cluster ({error:#}). To use it"),
        };
        let only_here = transport::host(&cluster.address).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let script = cluster.client_access.with_file_name(JOIN_SCRIPT);
        let join = if only_here {
            format!(
                "Other machines can join only after a restart with --listen 0.0.0.0:7480. To add an executor here:\n    gangway-executor --access {} --name second",
                executor.display()
            )
        } else {
            format!(
                "To join a machine, which needs nothing of Gangway installed:\n    ssh MACHINE sh < {}",
                script.display()
            )
        };
        let tunnel = Tunnel::open(gangway_client::Access::load(&cluster.client_access)?, 0).await?;
        // Its token must not land in a service's log.
        let link = if std::io::stderr().is_terminal() {
            tunnel.link()?
        } else {
            "`gangway dashboard` prints a link".into()
        };
        tokio::spawn(tunnel.run());
        print::note(format_args!(
            "Gangway is up at {}, with {}.\n\nThe dashboard:\n    {link}\n\n{this_user}:\n    export GANGWAY_ACCESS={client}\n\n{join}\n",
            cluster.address,
            count(cluster.vcores, "vcore")
        ));
        cluster.join().await?;
        Ok(ExitCode::SUCCESS)
    }
}
