//! Runs a `run` string under bash so that any failure stops it, and a writer's SIGPIPE is no failure.
//!
//! `errexit` and `pipefail` do the first. For the second, each writer in a pipeline is wrapped so that it
//! exits 0 when its reader has gone. The pipeline's status is then right wherever bash uses it.

use std::path::PathBuf;
use std::sync::LazyLock;

use tree_sitter::{Node, Parser};

/// On one line, so that bash's line numbers stay those of the user's script. The trap forgives the
/// pipelines that could not be wrapped, as in `eval`, by switching errexit off for that one command.
const PRELUDE: &str = concat!(
    r#"trap '[[ $- == *e* && "${PIPESTATUS[*]}" =~ ^((0|141)\ )+0$ ]] && "#,
    r#"{ set +e; trap "set -e; trap - DEBUG" DEBUG; }' ERR; set -eEo pipefail; shopt -s inherit_errexit; "#,
);
/// A writer runs in a subshell of its own, so these traps meet none of the user's. 141 is SIGPIPE.
const BEFORE_WRITER: &str = "{ trap '(($? != 141)) || exit 0' EXIT; trap 'exit 0' PIPE; ";
const AFTER_WRITER: &str = "; }";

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

/// Whatever cannot be parsed is left as it is.
fn wrap_writers(script: &str) -> String {
    let mut parser = Parser::new();
    let can_parse = script.contains('|') && parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_ok();
    let Some(tree) = can_parse.then(|| parser.parse(script, None)).flatten() else {
        return script.to_owned();
    };
    let (mut splices, mut nodes) = (Vec::new(), vec![tree.root_node()]);
    while let Some(node) = nodes.pop() {
        let children: Vec<_> = node.children(&mut node.walk()).filter(|child| !child.is_extra()).collect();
        for pair in children.windows(2).filter(|_| node.kind() == "pipeline" && !node.has_error()) {
            if matches!(pair[1].kind(), "|" | "|&") {
                splices.extend([
                    (last_command(pair[0]).start_byte(), BEFORE_WRITER),
                    (pair[0].end_byte(), AFTER_WRITER),
                ]);
            }
        }
        nodes.extend(children.into_iter().filter(|child| !child.is_error()));
    }
    splices.sort_by_key(|&(position, _)| position);
    let (mut text, mut copied) = (String::new(), 0);
    for (position, splice) in splices {
        text.extend([&script[copied..position], splice]);
        copied = position;
    }
    text + &script[copied..]
}

/// The grammar binds `!` too tightly and redirections too loosely, so in `a && b 2>&1 | c` it takes `a`
/// for part of the writer.
fn last_command(node: Node) -> Node {
    let inner = match node.kind() {
        "redirected_statement" => {
            node.child_by_field_name("body").filter(|body| body.start_byte() == node.start_byte())
        }
        "list" | "pipeline" | "negated_command" => {
            node.named_children(&mut node.walk()).filter(|child| !child.is_extra()).last()
        }
        _ => None,
    };
    inner.map_or(node, last_command)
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
            ("trap 'echo wrong' ERR; set +E; yes | head -1; echo next", "y next"),
            ("f() { if yes | grep -q y; then echo found; fi; }; export -f f; bash -o pipefail -c f", "found"),
            ("shopt -s extglob\n: @(a|b).sh\nyes | head -1 && echo next", "y next"),
            ("eval 'yes | head -1; echo in'; echo next", "y in next"),
            ("yes | head -1; echo next", "y next"),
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
