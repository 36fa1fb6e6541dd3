fn main() -> std::process::ExitCode {
    gangway_executor::keeper::run_if_invoked();
    gangway_cli::commands::Gangway::from_arguments().run()
}
