//! Runs a `run` string under bash so that any failure stops it, and a writer's SIGPIPE is no failure.
//!
//! `errexit` and `pipefail` do the first. For the second, each writer in a pipeline is wrapped so that it
//! exits 0 when its reader has gone. The pipeline's status is then right wherever bash uses it.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;

use super::writers;

/// On one line, so that bash's line numbers stay those of the user's script. The trap forgives the
/// pipelines that could not be wrapped, as in `eval`, by switching errexit off for that one command.
const PRELUDE: &str = concat!(
    r#"__forgive='[[ $- == *e* && "${PIPESTATUS[*]}" =~ ^((0|141)\ )+0$ ]] && "#,
    r#"{ set +e; trap "set -e; trap - DEBUG" DEBUG; }'; trap "$__forgive" ERR; "#,
    "set -eEo pipefail; shopt -s inherit_errexit; ",
);
/// A writer runs in a subshell of its own, so these traps meet none of the user's. 141 is SIGPIPE.
/// The writer then gets back its `$?` and `$_`. It is plain sh, since a function's text can be sent anywhere.
const TRAPS: &str = concat!(
    r#" __status=$? __last=${_-}; trap '[ $? != 141 ] || exit 0' EXIT; trap 'exit 0' PIPE; "#,
    r#"[ -z "${__forgive-}" ] || trap "$__forgive" ERR; [ $__status = 0 ] || (exit $__status) && : "$__last"; "#,
);

/// Found on the executor's own PATH, since a stage may set another.
static BASH: LazyLock<String> = LazyLock::new(|| {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).map(|folder| folder.join("bash")).find(|bash| bash.is_file());
    found.unwrap_or(PathBuf::from("/bin/bash")).to_string_lossy().into_owned()
});

pub fn command_line(script: &str, stage: &str) -> Vec<String> {
    let text = format!("{PRELUDE}{}", wrap_writers(script));
    [BASH.as_str(), "-c", &text, stage].map(String::from).into()
}

fn wrap_writers(script: &str) -> String {
    let mut splices = Vec::new();
    for Range { start, end } in writers::find(script) {
        // In braces, what a subshell starts in the background would lose its stdin.
        if script[start..].starts_with('(') && !script[start..].starts_with("((") {
            splices.push((start + 1, TRAPS));
        } else {
            splices.extend([(start, "{"), (start, TRAPS), (end, "; }")]);
        }
    }
    splices.sort_by_key(|&(position, _)| position);
    let (mut text, mut copied) = (String::new(), 0);
    for (position, splice) in splices {
        text.extend([&script[copied..position], splice]);
        copied = position;
    }
    text + &script[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(script: &str) -> (String, i32) {
        let line = command_line(script, "test");
        let output = std::process::Command::new(&line[0]).args(&line[1..]).output().unwrap();
        (
            String::from_utf8(output.stdout).unwrap().replace('\n', " ").trim().to_owned(),
            output.status.code().unwrap(),
        )
    }

    #[test]
    fn stops_at_the_first_command_or_part_of_a_pipeline_that_fails() {
        for (script, output, code) in [
            ("echo a; false; echo b", "a", 1),
            ("(exit 3) | cat; echo b", "", 3),
            ("false | yes | head -1; echo b", "y", 1),
            ("yes | head -1; false; echo b", "y", 1),
            ("x=$(false; echo a | cat); echo b", "", 1),
            ("f() { yes | head -1; }; f; false; echo b", "y", 1),
            ("echo a | while read x; do false; echo b; done; echo c", "", 1),
            ("echo a | cat; exit 7", "a", 7),
            ("f() { false; echo a; }; f | cat; echo b", "", 1),
            ("echo a | cat; false && echo b", "a", 1),
            ("echo a | cat; ! true", "a", 1),
        ] {
            let (printed, exited) = run(script);
            assert_eq!((printed.as_str(), exited), (output, code), "{script}");
        }
    }

    #[test]
    fn a_writer_ended_by_sigpipe_is_no_failure() {
        for (script, output) in [
            ("yes | head -1", "y"),
            ("yes | head -1; echo $?; yes | cat | cat 2>&1 | head -1; exit", "y 0 y"),
            ("while :; do echo y; done 2>/dev/null | head -1; ! yes | grep -q y || echo next", "y next"),
            ("trap 'echo wrong >&3' ERR; exec 3>&1; yes | head -1; echo next", "y next"),
            ("f() { if yes | grep -q y; then echo found; fi; }; export -f f; bash -o pipefail -c f", "found"),
            ("shopt -s extglob\n: @(a|b).sh\nyes | head -1 && echo next", "y next"),
            ("eval 'yes | head -1; echo in'; echo next", "y in next"),
            ("yes | head -1; echo next", "y next"),
            ("(yes) | head -1 && time yes | head -1 && x=`yes | head -1` && echo $x", "y y y"),
            ("yes | head -1; yes n | head -1; echo next # done", "y n next"),
            ("set -euo pipefail\nyes | head -1\necho next\n", "y next"),
            ("yes | head -1 && echo next", "y next"),
            ("yes | head -1 || echo wrong", "y"),
            ("x=$(yes | head -1); echo $x; (yes | head -1); echo next", "y y next"),
            ("f() { yes | head -1; echo in; }; f; f && echo out", "y in y in out"),
            ("if yes | grep -q y; then echo found; else echo wrong; fi", "found"),
            ("if ! yes | grep -q y; then echo wrong; else echo found; fi", "found"),
            ("for i in 1 2; do yes | head -1; done", "y y"),
            ("while yes | grep -q y; do echo once; break; done", "once"),
            ("yes | head -1; case a in b) ;; esac", "y"),
        ] {
            assert_eq!(run(script), (output.to_owned(), 0), "{script}");
        }
    }

    #[test]
    fn a_script_with_no_sigpipe_does_just_what_it_does_in_plain_bash() {
        for script in [
            "shopt -s extglob\ncd /; echo @(usr|etc) | cat; echo /dev/!(a*|[b-m]*|+(o|[p-z])*) @(\"usr\"|etc)",
            "shopt -s extglob\ncase ab in +(a|b)) echo hit | cat ;; esac; x=abc; echo ${x//@(a|b)/-} | cat",
            "a=1 b=2\necho $a | cat; echo $b\nc= d=4 # why\nif echo x | grep x\nthen echo $d; fi",
            "time seq 3 |& cat; time -p (seq 3) 2>&1 | cat",
            "time { seq 3 | cat; }; time for i in 1; do echo $i | cat; done | cat",
            "seq 3 | (cat & wait) | cat",
            "sh -c 'echo q >&2' >/dev/null |& cat; echo end",
            "coproc C { sed -u s/h/H/ | cat; }; exec {C[1]}>&-; wait; echo end",
            r#"echo "`echo \"a|b\"`" `echo \`echo c | cat\`` ${x:-$((1|2))}"#,
            "cat <<E\n$((1|2))\nE\ncat <<E\\OF\n$(a | b)\nEOF",
            "sleep 600 | cat & kill $(jobs -p); wait; echo end",
            r#"f() { echo a | cat; }; sh -c "$(declare -f f); f""#,
            "(exit 3) || echo failed with $? | cat",
            "show() { echo $?; }; (exit 3) || show | cat; echo $? | cat",
            "set +e; false | true; echo ${PIPESTATUS[@]} | cat",
            "sleep 600 >&- 2>&- & jobs -r | wc -l; kill $!",
            "set -u; : last word; echo $_ | cat",
            "trap 'echo cleanup' ERR; false | cat",
            "trap 'echo bye' EXIT; trap -p EXIT | cat",
            "echo $((2*(1|2))) $[1|2] '*(' | cat; echo ')' | cat; [[ ab =~ ^a+(b|c)$ ]] && echo match | cat",
        ] {
            let plain =
                std::process::Command::new(&*BASH).args(["-eo", "pipefail", "-c", script]).output().unwrap();
            let printed = String::from_utf8(plain.stdout).unwrap().replace('\n', " ").trim().to_owned();
            assert!(!printed.is_empty(), "{script}");
            assert_eq!(run(script), (printed, plain.status.code().unwrap()), "{script}");
        }
    }

    #[test]
    fn conditions_and_quoted_text_keep_their_meaning() {
        for (script, output) in [
            ("false | cat || echo caught $?", "caught 1"),
            ("(exit 3) | cat || echo ${PIPESTATUS[@]}", "3 0"),
            ("cd / && echo a 2>&1 | cat - <(pwd); pwd", "a / /"),
            (
                "A=1 env | # why\n  grep ^A= |\n  cat; { echo b >&2; } |& cat; </dev/null wc -c | cat",
                "A=1 b 0",
            ),
            ("echo \"$(echo a | tr a b)\" `echo c | cat` | cat; [[ a =~ a|b ]] && echo $((1|2))", "b c 3"),
            ("echo a |\ncat <<E | cat\nb | c\nE\ncat <<<d | cat", "b | c d"),
            ("echo a | grep b || true; echo next", "next"),
            ("if false | cat; then echo wrong; elif true; then echo right; fi", "right"),
            ("set +e; false | cat; echo $?; yes | head -1; false; echo next", "1 y next"),
            ("[[ a == b || c == c ]] && (( 1 && 2 )) && echo 'x && y | z'", "x && y | z"),
            ("cat <<E | cat && echo b\nif a; then && \nE", "if a; then &&  b"),
            ("case a in a|b) true && echo hit ;; esac", "hit"),
            ("until echo a | grep -q a; do echo wrong; done; echo next", "next"),
        ] {
            assert_eq!(run(script), (output.to_owned(), 0), "{script}");
        }
    }
}
