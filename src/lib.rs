//! What the three binaries are made of.

pub mod commands;
pub mod daemon;
mod discovery;
mod follow;
mod job_args;
mod lines;
mod print;
mod private;
mod stage_flags;
mod task_args;
mod tunnel;
mod unread_stdin;
mod workload_args;

use std::process::ExitCode;

use tokio::runtime::Builder;

const MOST_THREADS: usize = 16;

/// Runs a program's asynchronous part, and reports its error.
///
/// One thread starts faster, and is all that a client needs.
pub fn block_on(threads: bool, program: impl Future<Output = anyhow::Result<ExitCode>>) -> ExitCode {
    gangway_objects::unset_empty_variables();
    let mut builder = if threads { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    // The other cores are for tasks. More threads would mostly wake each other up.
    if threads {
        builder.worker_threads((gangway_executor::machine_vcores() as usize / 2).clamp(1, MOST_THREADS));
    }
    let result = builder.enable_all().build().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(program);
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(code) => code,
        // Whoever was reading, such as `head`, has had enough.
        Err(error) if print::is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            print::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
