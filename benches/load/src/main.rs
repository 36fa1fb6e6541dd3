//! Load for `benches/run.py`, over real gRPC. Each measurement prints one number.

mod executors;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Parser;

use futures::future::try_join_all;
use gangway_client::{Access, Client, v1};

#[derive(Parser)]
struct Args {
    access: PathBuf,
    #[command(subcommand)]
    load: Load,
}

#[derive(clap::Subcommand)]
enum Load {
    /// Be this many executors that do nothing, each on its own connection
    Executors { count: u32, vcores: u32 },
    /// Submit one-task jobs from concurrent clients, and print how many a second were acknowledged
    Submit { clients: u32, each: u32 },
    /// Print the median seconds from submitting `/bin/true` to having its result
    Latency {
        runs: usize,
        pause_ms: u64,
        #[arg(default_value_t = 1)]
        width: u32,
    },
}

fn request(width: u32) -> v1::SubmitJobRequest {
    let definition = format!(
        r#"{{"stages": [{{"name": "t", "run": ["/bin/true"], "tasks": {width}, "gang": {}}}]}}"#,
        width > 1
    );
    v1::SubmitJobRequest { definition, ..Default::default() }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Args { access, load } = Args::parse();
    let access = Access::load(&access)?;
    match load {
        Load::Executors { count, vcores } => {
            let mut all = tokio::task::JoinSet::new();
            for number in 0..count {
                all.spawn(executors::run(access.clone(), format!("idle-{number}"), vcores));
                // As machines do not all start in the same instant.
                tokio::time::sleep(Duration::from_micros(100)).await;
            }
            all.join_next().await.transpose()?.transpose()?;
        }
        Load::Submit { clients, each } => {
            let all: Vec<_> = (0..clients).map(|_| Client::new(&access)).collect::<Result<_, _>>()?;
            let submit = async |client: &Client| {
                for _ in 0..each {
                    client.submit(request(1)).await?;
                }
                anyhow::Ok(())
            };
            let began = Instant::now();
            try_join_all(all.iter().map(submit)).await?;
            println!("{}", f64::from(clients * each) / began.elapsed().as_secs_f64());
        }
        Load::Latency { runs, pause_ms, width } => {
            let (client, mut times) = (Client::new(&access)?, Vec::new());
            for _ in 0..runs {
                let began = Instant::now();
                let job = client.wait(&client.submit(request(width)).await?.id).await?;
                times.push(began.elapsed());
                anyhow::ensure!(job.state() == v1::JobState::Succeeded, "a job failed");
                if pause_ms > 0 {
                    tokio::time::sleep(Duration::from_millis(pause_ms)).await;
                }
            }
            times.sort();
            println!("{}", times[runs / 2].as_secs_f64());
        }
    }
    Ok(())
}
