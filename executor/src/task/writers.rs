//! Finds the commands of a bash script that write into a pipe.

use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

/// Only those that can be wrapped in braces with no change to what the script does.
pub fn find(script: &str) -> Vec<Range<usize>> {
    let Some(tree) = script.contains('|').then(|| parse(script)).flatten() else { return Vec::new() };
    let text = |node: Node| &script[node.byte_range()];
    // Past an error the parser can take quoted text for commands, and it does not know `coproc`.
    let is_unknown = |node: Node| node.kind() == "command_name" && text(node) == "coproc";
    let errors =
        nodes(&tree, |_| true).filter(|&node| node.is_error() || node.is_missing() || is_unknown(node));
    let understood = errors.map(|node| node.start_byte()).min().unwrap_or(script.len());
    let is_code = |node: Node| match node.kind() {
        "heredoc_body" => false,
        "command_substitution" => {
            !(text(node).starts_with("$((") || text(node).ends_with('`') && text(node).contains('\\'))
        }
        _ => true,
    };
    // `kill` of a background pipeline must reach the writer itself.
    let in_background = |node: Node| {
        script[node.end_byte()..]
            .trim_start()
            .strip_prefix('&')
            .is_some_and(|rest| !rest.starts_with(['&', '>']))
    };
    let pipelines = nodes(&tree, is_code)
        .filter(|&node| node.kind() == "pipeline" && !node.has_error() && !in_background(node));
    let is_writer = |&(writer, next): &(Node, Node)| match next.kind() {
        // It joins stderr to wherever the writer's own redirections have put stdout.
        "|&" => !text(writer).contains('>'),
        kind => kind == "|",
    };
    let span = |(writer, _): (Node, Node)| last_command(writer).start_byte()..writer.end_byte();
    let spans = pipelines.flat_map(neighbours).filter(is_writer).map(span);
    spans.filter(|span| span.end < understood && !needs_its_place(&script[span.clone()])).collect()
}

/// What bash shows only to a writer that is a simple command, and what is left of `time --`.
fn needs_its_place(writer: &str) -> bool {
    let first = writer.split_whitespace().next();
    writer.contains("PIPESTATUS") || first.is_none_or(|name| ["jobs", "trap", "--"].contains(&name))
}

/// The grammar lets `a=1 b=2` run on into the next line, and takes the keyword `time` for a command.
/// So it is shown a text in which the one is ended, and the other left out.
fn parse(script: &str) -> Option<Tree> {
    let (mut parser, mut text) = (Parser::new(), without_extglobs(script));
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    loop {
        let tree = parser.parse(&text, None)?;
        let commands = nodes(&tree, |_| true).filter(|node| node.kind() == "command");
        let gaps = commands.flat_map(neighbours).map(|(one, next)| one.end_byte()..next.start_byte());
        let ends_line = |gap: &Range<usize>| {
            text.get(gap.start) != Some(&b';')
                && script.get(gap.clone()).is_some_and(|gap| gap.replace("\\\n", "").contains('\n'))
        };
        let ends: Vec<_> = gaps.filter(ends_line).collect();
        let keywords: Vec<_> = nodes(&tree, |_| true).filter_map(|node| keyword_time(node, script)).collect();
        if ends.is_empty() && keywords.is_empty() {
            return Some(tree);
        }
        ends.into_iter().for_each(|gap| text[gap.start] = b';');
        keywords.into_iter().for_each(|keyword| text[keyword].fill(b' '));
    }
}

/// After a `|` or an assignment it is the program of that name.
fn keyword_time(node: Node, script: &str) -> Option<Range<usize>> {
    let (before, rest) = script.split_at_checked(node.start_byte())?;
    let keyword = ["time -p ", "time "]
        .into_iter()
        .find(|keyword| node.kind() == "command" && rest.starts_with(keyword))?;
    let before = before.trim_end().trim_end_matches('&');
    (!before.ends_with('|') || before.ends_with("||"))
        .then(|| node.start_byte()..node.start_byte() + keyword.len())
}

/// Those that are `wanted`, and are not inside one that is not.
fn nodes<'a>(tree: &'a Tree, wanted: impl Fn(Node) -> bool) -> impl Iterator<Item = Node<'a>> {
    let mut left = vec![tree.root_node()];
    std::iter::from_fn(move || {
        left.pop().inspect(|node| left.extend(node.children(&mut node.walk()).filter(|&child| wanted(child))))
    })
}

/// Each child with the next, comments aside.
fn neighbours(node: Node) -> Vec<(Node, Node)> {
    let children: Vec<_> = node.children(&mut node.walk()).filter(|child| !child.is_extra()).collect();
    children.windows(2).map(|pair| (pair[0], pair[1])).collect()
}

/// The grammar takes the `|` of `rm !(a|b)` for a pipe, so such groups are shown to it as plain words.
fn without_extglobs(script: &str) -> Vec<u8> {
    let (mut text, mut group, mut depth) = (script.as_bytes().to_vec(), Vec::new(), 0);
    for (at, byte) in script.bytes().enumerate() {
        match byte {
            b'(' if depth > 0 || script[..at].ends_with(['!', '@', '*', '+', '?']) => depth += 1,
            b')' if depth > 0 => depth -= 1,
            b'|' if depth > 0 => {}
            b'\n' => {
                (group, depth) = (Vec::new(), 0);
                continue;
            }
            _ => continue,
        }
        group.push(at);
        if depth == 0 {
            group.drain(..).for_each(|at| text[at] = b'x');
        }
    }
    text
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
