"""What S3, its imitators and the way to them do at times, staged in front of a real S3 server."""

import collections
import gzip
import json
import signal
import time
import zlib

import certificates
import pytest
from conftest import until
from web import Server

NUMBERS = "".join(f"{number}\n" for number in range(1, 3000001)).encode()


@pytest.fixture
def bucket(s3):
    return s3.new_bucket()


@pytest.fixture
def start(cluster, s3):
    def start(answer, tls=None, **variables):
        server = Server(answer or (lambda request: request.pass_on(s3.port)), tls)
        cluster.env |= s3.env() | {"AWS_ENDPOINT_URL": server.url} | variables
        cluster.start_scheduler()
        cluster.start_executor("e1", "--vcores=2")
        return server

    return start


def write(cluster, folder, script="seq 3000000"):
    (cluster.folder / "job.json").write_text(json.dumps({"stages": [{"name": "w", "run": script, "output": folder}]}))
    return cluster.attempt("run", "job.json")


def assert_written(cluster, s3, bucket, folder="out"):
    written = write(cluster, f"s3://{bucket}/{folder}")
    assert written.returncode == 0, written.stderr
    assert s3.get(bucket, f"{folder}/part-00000") == NUMBERS
    assert s3.keys(bucket, f"{folder}/") == [f"{folder}/_manifest.json", f"{folder}/part-00000"]


def is_joining(request):
    return request.command == "POST" and "uploadId" in request.query


def test_a_slow_link_and_a_slow_completion_have_no_deadline(cluster, s3, bucket, start):
    """Each takes longer than AWS_TIMEOUT allows a silence to last."""

    def slowly(request):
        if request.query.get("partNumber") == "1":
            blocks = [time.sleep(0.03) or request.rfile.read(1 << 16) for _ in range(request.length >> 16)]
            return request.reply(*request.ask(s3.port, b"".join(blocks)))
        status, body, headers = request.ask(s3.port)
        if is_joining(request):
            time.sleep(3)
        elif request.command == "GET" and request.where.endswith("/slow"):
            request.reply(status, b"", headers)
            return [time.sleep(0.3) or request.wfile.write(bytes([byte])) for byte in body]
        request.reply(status, body, headers)

    s3.put(bucket, "slow", b"0123456789\n")
    server = start(slowly, AWS_TIMEOUT="2s")
    assert_written(cluster, s3, bucket)
    assert cluster.gangway("run", f"--artifact=s3://{bucket}/slow", "--", "cat", "slow") == "0123456789\n"
    assert len([query for _, _, query, _ in server.requests if "uploadId" in query]) == 4, "none was tried twice"
    assert len([where for verb, where, _, _ in server.requests if verb == "GET" and where.endswith("/slow")]) == 1


@pytest.mark.parametrize("fault", ["silence", "RequestTimeout", "SlowDown", "hang up"])
def test_every_kind_of_request_is_tried_again(cluster, s3, bucket, start, fault):
    seen = set()

    def fail_once(request):
        kind = (request.command, *sorted(request.query))
        if kind in seen or fault == "silence" and is_joining(request):
            return request.pass_on(s3.port)
        seen.add(kind)
        if fault == "silence":
            request.fall_silent()
        elif fault == "hang up":
            request.close_connection = True
        else:
            request.refuse({"SlowDown": 200 if is_joining(request) else 503}.get(fault, 400), fault)

    start(fail_once, AWS_TIMEOUT="1s")
    assert_written(cluster, s3, bucket)
    assert cluster.gangway("run", f"--input=s3://{bucket}/out/part-*", "--", "wc", "-l") == "3000000\n"


def test_an_upload_whose_last_answer_is_lost_is_known_to_be_whole(cluster, s3, bucket, start):
    joined = set()

    def lose_the_answer(request):
        if not is_joining(request):
            request.pass_on(s3.port)
        elif request.where in joined or "/never/" in request.where:
            request.refuse(404, "NoSuchUpload")
        else:
            joined.add(request.where)
            request.ask(s3.port)
            request.close_connection = True

    start(lose_the_answer)
    assert_written(cluster, s3, bucket)
    assert "NoSuchUpload" in write(cluster, f"s3://{bucket}/never").stderr


def test_a_key_may_have_the_name_of_an_error(cluster, s3, bucket, start):
    start(None)
    assert_written(cluster, s3, bucket, "InternalError/SlowDown/<Code>")


@pytest.mark.parametrize("status,in_header", [(301, True), (400, True), (400, False)])
def test_a_bucket_is_found_in_its_own_region(cluster, s3, bucket, start, status, in_header):
    def only_in_europe(request):
        if "/eu-west-3/s3/" in request.headers["authorization"]:
            request.pass_on(s3.port)
        elif in_header:
            request.refuse(status, "PermanentRedirect", headers={"x-amz-bucket-region": "eu-west-3"})
        else:
            request.refuse(status, "AuthorizationHeaderMalformed", "<Region>eu-west-3</Region>")

    s3.put(bucket, "in", b"read\n")
    start(only_in_europe)
    assert cluster.gangway("run", f"--input=s3://{bucket}/in", "--", "cat") == "read\n"
    assert_written(cluster, s3, s3.new_bucket())


def test_a_glob_lists_only_its_literal_start_and_odd_keys_harm_only_who_wants_them(cluster, s3, bucket, start):
    odd = ["logs//x", "logs/2026-01-01//x", "logs/2026-01-01/../x", "logs/2026-01-\x01", "logs/2026-01-02/a/./b"]

    def with_odd_keys(request):
        status, body, headers = request.ask(s3.port)
        if "list-type" in request.query and "delimiter" not in request.query:
            keys = [key.replace("\x01", "&#x1;") for key in odd if key.startswith(request.query["prefix"])]
            rest = "<Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
            more = "".join(f"<Contents><Key>{key}</Key>{rest}</Contents>" for key in keys)
            body = body.replace(b"</ListBucketResult>", f"{more}</ListBucketResult>".encode())
            del headers["content-length"]
        request.reply(status, body, headers)

    for day in ["2025-12-31", "2026-01-01", "2026-01-02"]:
        s3.put(bucket, f"logs/{day}/a+b %41 ", f"{day}\n".encode())
    server = start(with_odd_keys)
    assert cluster.gangway("run", f"--input=s3://{bucket}/logs/2026-01-*/*", "--", "cat") == "2026-01-01\n2026-01-02\n"
    assert {query["prefix"] for _, _, query, _ in server.requests if "list-type" in query} == {"logs/2026-01-"}
    assert len(cluster.gangway("run", f"--input=s3://{bucket}/logs/*/*", "--", "cat").split()) == 3
    assert "2026-01-01//x" in cluster.attempt("run", f"--input=s3://{bucket}/logs/2026-01-01/**", "--", "cat").stderr


def test_all_parts_but_the_last_are_of_one_size(cluster, s3, bucket, start):
    """The parts are thrown away, so that there can be many."""

    def swallow(request):
        if "partNumber" in request.query:
            request.body()
            request.reply(200, headers={"etag": '"part"'})
        elif is_joining(request):
            request.body()
            request.reply(200, "<CompleteMultipartUploadResult><ETag>whole</ETag></CompleteMultipartUploadResult>")
        else:
            request.pass_on(s3.port)

    server = start(swallow, AWS_UNSIGNED_PAYLOAD="true")
    write(cluster, f"s3://{bucket}/out", f"head -c {503 * 8 + 1}M /dev/zero")
    sizes = collections.Counter(length for _, _, query, length in server.requests if "partNumber" in query)
    assert sizes == {8 << 20: 503, 1 << 20: 1}


def test_a_task_that_runs_again_takes_back_the_upload_of_its_dead_executor(cluster, s3, bucket, start):
    start(None)
    script = "[ $GANGWAY_ATTEMPT = 1 ]; seq 3000000; sleep 600"
    job = cluster.submit(f"--output=s3://{bucket}/out", "--", "sh", "-ec", script)
    until("the upload is recorded", lambda: len(s3.keys(bucket)) == 2)
    cluster.start_executor("e1")
    assert "exit" in cluster.attempt("wait", job).stderr
    assert s3.unfinished_uploads(bucket) == [] and s3.keys(bucket) == ["out/.gangway-claim"]


def test_an_interrupted_private_cluster_takes_back_its_upload_before_it_exits(cluster, s3, bucket, start):
    def slow_to_abort(request):
        time.sleep(0.3 * (request.command == "DELETE"))
        request.pass_on(s3.port)

    start(slow_to_abort)
    command = ["run", "--local", f"--output=s3://{bucket}/out", "--", "sh", "-c", "seq 3000000; sleep 600"]
    run = cluster.start("run", "gangway", *command)
    until("the upload is recorded", lambda: len(s3.keys(bucket)) == 2)
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    assert s3.unfinished_uploads(bucket) == [] and s3.keys(bucket) == ["out/.gangway-claim"]


def test_plain_http_needs_no_cas_and_tls_says_that_it_does(cluster, s3, bucket, start, tmp_path):
    s3.put(bucket, "in", b"read\n")
    (tmp_path / "none").mkdir()
    (tmp_path / "none.crt").touch()
    nothing = {"SSL_CERT_FILE": str(tmp_path / "none.crt"), "SSL_CERT_DIR": str(tmp_path / "none")}
    read, ca = ["run", f"--input=s3://{bucket}/in", "--", "cat"], certificates.for_address(tmp_path)
    start(None, **nothing)
    assert cluster.gangway(*read) == "read\n"
    cluster.env["AWS_ENDPOINT_URL"] = url = Server(lambda request: request.pass_on(s3.port), tmp_path).url
    for arguments in [read, ["run", f"--artifact={url}/file", "--", "true"]]:
        assert "no CA certificates" in cluster.attempt(arguments[0], "--local", *arguments[1:]).stderr
    cluster.env["AWS_CA_BUNDLE"] = str(ca)
    assert cluster.gangway("run", "--local", *read[1:]) == "read\n"


def test_downloads_wait_as_asked_and_never_keep_an_encoding(cluster):
    refusals, referers = {"/timeout": (408, {}), "/busy": (429, {"retry-after": "2"})}, []
    times = collections.defaultdict(list)

    def answer(request):
        times[request.where].append(time.monotonic())
        referers.append(request.headers["referer"])
        if refusal := refusals.pop(request.where, None):
            request.reply(refusal[0], headers=refusal[1])
        elif request.where == "/moved":
            request.reply(302, headers={"location": "/file"})
        elif request.where == "/packed":
            request.reply(200, gzip.compress(b"text"), {"content-encoding": "X-GZIP"})
        elif request.where == "/deflated" or request.headers["accept-encoding"] != "identity":
            request.reply(200, zlib.compress(b"text"), {"content-encoding": "deflate"})
        else:
            request.reply(200, "text")

    url = Server(answer).url
    for name in ["timeout", "busy", "moved", "packed"]:
        assert cluster.gangway("run", "--local", f"--artifact={url}/{name}?token=secret", "--", "cat", name) == "text"
    assert times["/busy"][1] - times["/busy"][0] >= 2 and not any(referers)
    assert "deflate, though" in cluster.attempt("run", "--local", f"--artifact={url}/deflated", "--", "true").stderr
