use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Cursor, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use gangway_common::Hashing;
use tar::EntryType;

use crate::harness::{Cluster, gzip, until};

/// Answers each path with the bytes that it has been given, and holds a request until it has some.
#[derive(Clone)]
struct Server {
    address: String,
    responses: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start() -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server {
            address: listener.local_addr().unwrap().to_string(),
            responses: Arc::default(),
            requests: Arc::default(),
        };
        let shared = server.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let path = head[0].split([' ', '?']).nth(1).unwrap()[1..].to_owned();
                shared.requests.lock().unwrap().push(path.clone());
                until("there is a response", || shared.responses.lock().unwrap().contains_key(&path));
                _ = stream.write_all(&shared.responses.lock().unwrap()[&path]);
            }
        });
        server
    }

    fn respond(&self, path: &str, status: &str, length: usize, body: &[u8]) -> String {
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nETag: \"same\"\r\nConnection: close\r\n\r\n"
        );
        self.responses.lock().unwrap().insert(path.into(), [head.as_bytes(), body].concat());
        self.url(path)
    }

    fn serve(&self, path: &str, body: impl AsRef<[u8]>) -> String {
        self.respond(path, "200 OK", body.as_ref().len(), body.as_ref())
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }

    fn requests(&self, path: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|&asked| asked == path).count()
    }
}

fn sha256(content: impl AsRef<[u8]>) -> String {
    let mut hashing = Hashing::new(std::io::sink());
    hashing.write_all(content.as_ref()).unwrap();
    hashing.finish().1.to_string()
}

/// The text is a file's content or a link's target. Names are written unchecked.
fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let (mut header, content) = (
            tar::Header::new_gnu(),
            if kind.is_file() || kind.is_pax_local_extensions() { text } else { "" },
        );
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(if kind.is_file() { "" } else { text }).unwrap();
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn zip(name: &str, content: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(name, zip::write::SimpleFileOptions::default().unix_permissions(0o755)).unwrap();
    archive.write_all(content).unwrap();
    archive.finish().unwrap().into_inner()
}

const TOOL: &str = "#!/bin/sh\necho ran\n";

#[test]
fn a_binary_runs_and_a_page_a_cut_off_body_and_a_404_fail_and_are_not_cached() {
    let (cluster, server) = (Cluster::new(&[1], &[]), Server::start());
    let pinned = format!(
        "stages: [{{name: s, run: ./tool, artifacts: [{{uri: '{}?key=hunter', sha256: {}}}]}}]",
        server.url("tool"),
        sha256(TOOL)
    );
    for (status, length, body, cause) in [
        ("200 OK", 25, "\n<!DOCTYPE html><p>log in", "it is an HTML page"),
        ("200 OK", 99, "#!/bin/sh\n", "the download was cut off"),
        ("404 Not Found", 0, "", "the server answered 404"),
    ] {
        let url = server.respond("tool", status, length, body.as_bytes());
        cluster.run_script(&format!("--artifact {url}"), "./tool").fails_with(cause);
        assert!(!cluster.run(&pinned).fails_with(cause).stderr.contains("hunter"));
    }
    server.serve("tool", "other");
    cluster.run(&pinned).fails_with(&format!("its SHA-256 is {}", sha256("other")));
    until("nothing is cached", || cluster.names("e1/gangway-cache").is_empty());
    server.serve("tool", TOOL);
    assert_eq!(cluster.run(&pinned).ok(), "ran\n");
}

#[test]
fn each_executor_fetches_once_and_no_task_spoils_anothers_copy() {
    let (cluster, server) = (Cluster::new(&[2, 2], &[]), Server::start());
    let url = server.serve("data", "one\n");
    let job = |artifact: &str| {
        format!(
            "defaults: {{tasks: 4, gang: true, artifacts: [{artifact}], run: 'cat data; echo spoilt > data; chmod 0 .'}}\nstages: [{{name: a}}, {{name: b, after: a}}]"
        )
    };
    assert_eq!(
        (cluster.run(&job(&format!("'{url}'"))).ok(), server.requests("data")),
        ("one\n".repeat(8), 2)
    );
    server.serve("data", "two\n");
    assert_eq!(
        (cluster.run(&job(&format!("'{url}'"))).ok(), server.requests("data")),
        ("two\n".repeat(8), 4)
    );
    let pinned = format!("{{uri: '{url}', sha256: {}}}", sha256("one\n"));
    assert_eq!((cluster.run(&job(&pinned)).ok(), server.requests("data")), ("one\n".repeat(8), 4));
    until("private folders have gone", || cluster.names("e1/gangway-tasks").is_empty());
}

#[test]
fn no_member_of_a_gang_starts_until_all_have_their_artifacts() {
    let (mut cluster, server) = (Cluster::new(&[1], &[]), Server::start());
    cluster.write("secrets/ONLY_HERE", "x");
    cluster.start_executor("e2", 1, &["--secrets-dir=secrets"]);
    let started = cluster.path("started");
    let job = |fields: &str| {
        format!("stages: [{{name: s, gang: true, tasks: 2, run: echo >> {}, {fields}}}]", started.display())
    };
    cluster.run(&job("secrets: [ONLY_HERE]")).fails_with("has no secret");
    let slow = cluster.submit(&job(&format!(
        "artifacts: [{{uri: '{}', sha256: {}}}]",
        server.url("slow"),
        sha256("x")
    )));
    // For longer than executors have to accept a gang.
    let since = std::time::Instant::now();
    until("the wait is long", || since.elapsed().as_secs() >= 4);
    cluster.until_waiting(&slow, "starting");
    assert!(!started.exists());
    server.serve("slow", "x");
    cluster.wait(&slow);
    assert_eq!((cluster.lines("started").len(), server.requests("slow")), (2, 2));
}

#[test]
fn every_kind_of_archive_is_unpacked_from_a_path_or_a_uri() {
    let cluster = Cluster::new(&[1], &[]);
    let plain = tar(&[
        (EntryType::Regular, "./real", TOOL),
        (EntryType::Link, "hard", "real"),
        (EntryType::Link, "hard", "hard"),
        (EntryType::Symlink, "bin/tool", "../hard"),
    ]);
    for (name, archive) in [
        ("a.tar", plain.clone()),
        ("a.TAR.GZ", gzip(&plain)),
        ("padded.tgz", [gzip(&plain), vec![0; 5000]].concat()),
        ("a.tar.xz", liblzma::encode_all(&plain[..], 0).unwrap()),
        ("a.tar.zst", zstd::encode_all(&plain[..], 1).unwrap()),
        ("a.zip", zip("bin/tool", TOOL.as_bytes())),
    ] {
        cluster.write(name, archive);
        for artifact in [name.to_owned(), format!("file://{}", cluster.path(name).display())] {
            assert_eq!(cluster.run_script(&format!("--artifact {artifact}"), "bin/tool").ok(), "ran\n");
        }
    }
    let job = "stages: [{name: s, workdir: x, run: 'echo * ../*', artifacts: [{path: a.zip, as: x}, {path: a.tar, unpack: false}]}]";
    assert_eq!(cluster.run(job).ok(), "bin ../a.tar ../x\n");
}

#[test]
fn an_archive_that_would_escape_or_overflow_is_refused() {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.start_executor("e1", 1, &["--cache-size=1MiB"]);
    cluster.write("outside/kept", "kept");
    let outside = cluster.path("outside").display().to_string();
    let file = |name: &str| tar(&[(EntryType::Regular, name, "x")]);
    for (name, archive, cause) in [
        ("a.tar", file("../../../outside/new"), "outside its folder"),
        ("a.tar", file(&format!("{outside}/new")), "outside its folder"),
        (
            "a.tar",
            tar(&[(EntryType::Symlink, "door", &outside), (EntryType::Regular, "door/kept", "x")]),
            "outside its folder",
        ),
        ("a.tar", tar(&[(EntryType::Link, "stolen", &format!("{outside}/kept"))]), "outside its folder"),
        ("a.zip", zip("..\\..\\..\\outside\\new", b"x"), "outside its folder"),
        ("a.zip", zip("zeros", &[0; 2 << 20]), "more than the limit of 1.0 MiB"),
        ("a.tgz", gzip(tar(&[(EntryType::Regular, "zeros", &"0".repeat(2 << 20))])), "more than the limit"),
        ("a.tgz", gzip(file("x"))[..40].to_vec(), "a.tgz"),
        ("a.tgz", "not an archive".repeat(99).into(), "not a tar or zip archive"),
        ("a.tgz", Vec::new(), "not a tar or zip archive"),
        ("a.tar", file("x")[..1024].to_vec(), "cut off"),
        (
            "a.tar",
            tar(&[(EntryType::XHeader, "x", "22 GNU.sparse.major=1\n"), (EntryType::Regular, "x", "")]),
            "sparse file",
        ),
        ("large", vec![0; 2 << 20], "--cache-size"),
    ] {
        cluster.write(name, archive);
        cluster.run_script(&format!("--artifact {name}"), "true").fails_with(cause);
    }
    cluster.write("a.tar", tar(&[(EntryType::Symlink, "door", &outside)]));
    cluster.write("door/new", "x");
    cluster.run_script("--artifact a.tar --artifact door/new", "true").fails_with("outside its folder");
    assert_eq!(
        (cluster.names("outside"), cluster.read("outside/kept")),
        (vec!["kept".into()], "kept".into())
    );

    for byte in 0..5 {
        cluster.write("large", vec![byte; 400 << 10]);
        cluster.run_script("--artifact large", "true").ok();
    }
    until("the cache is within its size", || cluster.names("e1/gangway-cache").len() == 2);
}

#[test]
fn a_folder_is_uploaded_without_hidden_or_ignored_files_and_outlasts_a_restart() {
    let mut cluster = Cluster::new(&[], &[]);
    for (name, content) in [
        (".gitignore", "*.log\n!.env\n"),
        (".env", "x"),
        ("big.log", "x"),
        ("src/big.log", "x"),
        ("src/items", "a\nb\n"),
        ("src/.cache/x", "x"),
    ] {
        cluster.write(&format!("project/{name}"), content);
    }
    cluster.write("project/job.yaml", "stages: [{name: s, artifacts: [.], each: {lines: src/items}, input: src/items, run: 'echo $GANGWAY_ITEM $(cat; find -type f | sort)'}]");
    let job = cluster.gangway(&["submit", "project/job.yaml"]).ok();
    cluster.gangway(&["submit", "project/job.yaml"]).ok();
    assert_eq!(cluster.names("state/uploads").len(), 1);
    cluster.write("project/part.yaml", "stages: [{name: s, artifacts: [src], run: ls src}]");
    assert_eq!(cluster.gangway(&["run", "--local", "project/part.yaml"]).ok(), "items\n");
    std::fs::remove_dir_all(cluster.path("project")).unwrap();
    cluster.write("state/uploads/unused", "");
    for name in cluster.names("state/uploads") {
        std::fs::File::open(cluster.path("state/uploads").join(name))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
    }
    cluster.start_scheduler();
    until("the unused upload has gone", || cluster.names("state/uploads").len() == 1);
    cluster.start_executor("e1", 1, &[]);
    assert_eq!(
        cluster.gangway(&["output", job.trim()]).ok(),
        "a a ./job.yaml ./src/items\nb b ./job.yaml ./src/items\n"
    );
    cluster.run_script("--artifact missing", "true").fails_with("cannot upload missing");
}

#[test]
fn input_can_be_a_url() {
    let url = Server::start().serve("numbers.gz", gzip("1\n2\n3\n4\n"));
    assert_eq!(
        Cluster::new(&[1, 1], &[]).run_script(&format!("-n 2 --input {url}"), "cat").ok(),
        "1\n2\n3\n4\n"
    );
}

#[test]
fn two_urls_with_the_same_bytes_are_two_inputs() {
    let server = Server::start();
    let [monday, tuesday] = ["monday", "tuesday"].map(|day| server.serve(day, "same\n"));
    let flags = format!("--input {monday} --input {tuesday} --input {monday}");
    assert_eq!(Cluster::none().run_script(&flags, "cat").ok(), "same\nsame\n");
}

#[test]
fn a_body_that_the_server_has_compressed_arrives_as_the_file() {
    let (server, body) = (Server::start(), gzip("hello\n"));
    let url = server.respond("plain.txt", "200 OK\r\nContent-Encoding: gzip", body.len(), &body);
    assert_eq!(Cluster::none().run_script(&format!("--artifact {url}"), "cat plain.txt").ok(), "hello\n");
}

#[test]
fn uploaded_files_keep_their_times() {
    let user = Cluster::none();
    user.write("src/old", "");
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_500_000_000);
    std::fs::File::open(user.path("src/old")).unwrap().set_modified(time).unwrap();
    assert_eq!(user.run_script("--artifact src", "stat -c %Y src/old").ok(), "1500000000\n");
}
