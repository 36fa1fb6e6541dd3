use clap::Parser;

fn main() -> std::process::ExitCode {
    gangway_executor::keeper::run_if_invoked();
    gangway_cli::commands::Gangway::parse().run()
}
