//! A restart that cannot be made leaves the executor as it was, and says why.

use gangway_proto::version::Version;
use rustix::process::Signal;

use super::{assert_first_attempts, cluster, install, restart_all};
use crate::harness::{Cluster, EXECUTOR, gate, until};
use crate::offers::stand_in;

#[test]
fn an_executor_goes_on_as_it_was_if_the_new_binary_cannot_take_over() {
    let cluster = cluster(&[2], &[]);
    cluster.write("in", "x".repeat(2_000_000) + "\n");
    let job =
        cluster.submit_script("--input in", &format!("echo before; echo >> started; {}; wc -c", gate("go")));
    cluster.until_lines("started", 1);
    cluster.write("bin/unrunnable", "");
    stand_in(&cluster, "silent", "true");
    stand_in(&cluster, "other-flags", &format!("exec {EXECUTOR} --no-such-flag \"$@\""));
    let later_state = r#"'{"format": 99, "keepers": []}'"#;
    stand_in(&cluster, "too-old", &format!("shift 2; exec {EXECUTOR} --can-take-over {later_state} \"$@\""));
    // It agrees, and then its interpreter is gone by the time of the `exec`.
    std::os::unix::fs::symlink("/bin/sh", cluster.path("shell")).unwrap();
    stand_in(&cluster, "vanishing", "");
    cluster.write(
        "bin/vanishing",
        format!("#!{}\nrm shell; exec {EXECUTOR} \"$@\"", cluster.path("shell").display()),
    );
    let both_versions =
        format!("which is {0}, cannot take over from {0}: it reads saved state", Version::own());
    for (binary, cause) in [
        ("missing", "No such file"),
        ("unrunnable", "Permission denied"),
        ("silent", "is not gangway-executor"),
        ("other-flags", "unexpected argument '--no-such-flag'"),
        ("too-old", &both_versions),
        ("vanishing", "cannot run"),
    ] {
        install(&cluster, &cluster.path("bin").join(binary));
        cluster.gangway(&["restart", "e1"]).fails_with(cause).fails_with("executor e1 goes on as it was");
        cluster.run_script("", "true").ok();
    }
    cluster.executors["e1"].signal(Signal::USR2);
    until("its log has each refusal", || cluster.read("e1.log").matches("not restarting").count() == 7);
    assert!(cluster.executor("e1")["reason"].as_str().is_some_and(|reason| reason.contains("restart")));
    install(&cluster, EXECUTOR.as_ref());
    cluster
        .gangway(&["restart", "nobody", "e1"])
        .fails_with("no executor named")
        .fails_with("e1 has restarted");
    restart_all(&cluster);
    assert!(cluster.executor("e1")["reason"].is_null());
    cluster.write("go", "");
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "before\n2000001\n");
    assert_first_attempts(&cluster, &job);
}

#[test]
fn the_command_stops_at_an_executor_that_does_not_come_back() {
    let cluster = cluster(&[1, 1], &["--executor-timeout=3s"]);
    stand_in(&cluster, "crashing", &format!("[ $1 = --can-take-over ] && exec {EXECUTOR} \"$@\""));
    install(&cluster, &cluster.path("bin/crashing"));
    cluster.gangway(&["restart", "--all"]).fails_with("executor e1 was lost");
    assert!(!cluster.read("e2.log").contains("restart"));
}

#[test]
fn gangway_up_refuses_and_goes_on() {
    let user = Cluster::none();
    let up = user.background(&["up", "--listen", "127.0.0.1:0", "--vcores", "1", "--name", "mine"], "up");
    until("it is up", || user.read("up.log").contains("Gangway is up"));
    user.gangway(&["restart", "--all"]).fails_with("`gangway up`");
    up.signal(Signal::USR2);
    until("it has refused again", || user.read("up.log").matches("not restarting").count() == 2);
    assert_eq!(user.run_script("", "echo $GANGWAY_EXECUTOR").ok(), "mine\n");
}
