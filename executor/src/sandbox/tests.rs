//! The sandbox, with real keepers and processes.

use std::path::Path;

use gangway_proto::time::uptime;
use procfs::process::{ProcState, Process};
use prost::Message;
use tokio::io::AsyncWriteExt;

use super::*;

/// A keeper is this same program, whose `main` belongs to the test harness. So this runs before `main`.
#[allow(unsafe_code)]
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    run_keeper_if_invoked();
}

fn sandbox() -> Sandbox {
    let settings =
        Settings { vcores: 1, kill_grace: Duration::from_millis(50), withheld: vec!["HOME".into()] };
    let sandbox = Sandbox::with(tempfile::tempfile().unwrap(), settings, None, None);
    sandbox.lease().set(Duration::MAX).unwrap();
    sandbox
}

fn script(text: &str) -> Spec {
    Spec { arguments: ["/bin/sh", "-c", text].map(String::from).into(), streams: true, ..Spec::default() }
}

struct Running {
    keeper: Keeper,
    pipes: Pipes,
    stdout: Chunks,
}

impl Running {
    async fn of(spec: Spec, sandbox: &Sandbox) -> Running {
        let (mut keeper, (pipes, ends)) = (sandbox.keeper().await.unwrap(), Pipes::new(&spec).unwrap());
        sandbox.spawn(&mut keeper, spec, ends).await.unwrap();
        let Ok(Event::Streams([stdout, _])) = keeper.next_event().await else { panic!("no streams") };
        Running { keeper, pipes, stdout }
    }

    async fn line(&mut self) -> String {
        String::from_utf8_lossy(&self.stdout.next().await.unwrap().unwrap()).trim().into()
    }

    async fn exit(&mut self) -> Exit {
        let Ok(Event::Exit(exit)) = self.keeper.next_event().await else { panic!("no exit") };
        exit
    }
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

fn is_stopped(pid: &str) -> bool {
    Process::new(pid.parse().unwrap()).unwrap().stat().unwrap().state().unwrap() == ProcState::Stopped
}

fn exists(pid: &str) -> bool {
    Path::new("/proc").join(pid).exists()
}

#[tokio::test]
async fn a_task_gets_its_variables_and_none_that_are_withheld_and_its_keeper_is_reused() {
    let (sandbox, mut keepers) = (sandbox(), Vec::new());
    for _ in 0..2 {
        let env = vec![("GIVEN".into(), "this".into())];
        let spec = Spec { env, ..script("echo $GIVEN ${HOME-nothing} $PPID; exit 3") };
        let mut task = Running::of(spec, &sandbox).await;
        keepers.push(task.line().await.strip_prefix("this nothing ").unwrap().to_owned());
        let exit = task.exit().await;
        assert_eq!((exit.end, exit.usage.exit_code), (End::Code(3), Some(3)));
        sandbox.give_back(task.keeper);
    }
    assert_eq!(keepers[0], keepers[1]);
}

#[tokio::test]
async fn an_input_ends_only_when_the_keeper_is_told() {
    let mut task = Running::of(Spec { inputs: vec![None], ..script("cat; echo end") }, &sandbox()).await;
    task.pipes.inputs.remove(0).write_all(b"data\n").await.unwrap();
    assert_eq!(task.line().await, "data");
    task.keeper.steer(Steer::CloseInput(0)).await.unwrap();
    assert_eq!(task.line().await, "end");
}

#[tokio::test]
async fn a_time_limit_ends_a_task_that_ignores_sigterm() {
    let spec = Spec { time_limit: Some(Duration::from_millis(100)), ..script("trap '' TERM; sleep 600") };
    assert_eq!(Running::of(spec, &sandbox()).await.exit().await.end, End::TimeLimit);
}

#[tokio::test]
async fn a_pause_and_a_stop_reach_a_process_that_has_detached_itself() {
    let mut task = Running::of(script("(setsid sleep 600 & echo $!); sleep 600"), &sandbox()).await;
    let daemon = task.line().await;
    task.keeper.steer(Steer::Pause).await.unwrap();
    until(|| is_stopped(&daemon)).await;
    assert!(task.keeper.gauge().memory() > 0);
    task.keeper.steer(Steer::Resume).await.unwrap();
    until(|| !is_stopped(&daemon)).await;
    task.keeper.steer(Steer::Stop).await.unwrap();
    assert_eq!(task.exit().await.end, End::Stopped);
    assert!(!exists(&daemon));
}

#[tokio::test]
async fn a_task_stands_still_while_the_lease_has_run_out_and_ends_when_its_keeper_is_dropped() {
    let sandbox = sandbox();
    let renew = async {
        loop {
            sandbox.lease().set(uptime() + Duration::from_millis(200)).unwrap();
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let start = async {
        let mut task =
            Running::of(Spec { fenced: true, ..script("echo $$; exec sleep 600") }, &sandbox).await;
        (task.line().await, task)
    };
    let (pid, task) = tokio::select! { biased; never = renew => never, started = start => started };
    until(|| is_stopped(&pid)).await;
    sandbox.lease().set(Duration::MAX).unwrap();
    until(|| !is_stopped(&pid)).await;
    drop(task);
    until(|| !exists(&pid)).await;
}

#[tokio::test]
async fn an_end_is_not_the_tasks_own_if_its_keeper_got_a_signal_too() {
    let sandbox = sandbox();
    for (text, was_shut_down) in [("kill -TERM $PPID $$", true), ("exit 0", false)] {
        let mut task = Running::of(script(text), &sandbox).await;
        let exit = task.exit().await;
        let failed = exit.end != End::Code(0);
        assert_eq!(task.keeper.was_shut_down(&exit, failed, &Default::default()).await, was_shut_down);
    }
}

#[test]
fn every_end_crosses_the_wire_with_a_field_that_a_later_version_adds() {
    let time = Duration::from_millis(1500);
    let ends = || {
        let plain = [End::Code(0), End::Signal(9), End::Stopped, End::TimeLimit, End::OutOfMemory];
        plain.into_iter().chain([End::Unfinished(time), End::NotStarted("why".into())])
    };
    for (sent, expected) in ends().zip(ends()) {
        let (usage, handling) = (Default::default(), exit::Handling::Routine);
        let sent = Exit { end: sent, ran: time, strays: 2, usage, signalled: true, handling };
        let mut bytes = wire::Exit::from(sent).encode_to_vec();
        prost::encoding::string::encode(999, &"new".into(), &mut bytes);
        let got = Exit::from(wire::Exit::decode(&*bytes).unwrap());
        assert_eq!((got.end, got.ran, got.strays, got.handling), (expected, time, 2, handling));
    }
}
