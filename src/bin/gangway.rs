fn main() -> std::process::ExitCode {
    gangway_executor::run_keeper_if_invoked();
    gangway_cli::commands::Gangway::from_arguments().run()
}
