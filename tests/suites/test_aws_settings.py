"""Each source of credentials that the AWS CLI has, against a stand-in for AWS on loopback."""

import datetime
import hashlib
import json
import re
import urllib.parse

import pytest
from conftest import until
from web import Server

READ = ["--artifact=s3://bucket/who", "--", "cat", "who"]
ROLE = "role_arn = arn:aws:iam::123456789012:role/reader"
BASE = "[base]\naws_access_key_id = BASE\naws_secret_access_key = secret\n"


def in_seconds(seconds):
    return f"{datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def keys(name, token="Token"):
    return {"AccessKeyId": name, "SecretAccessKey": "secret", token: f"{name}-token", "Expiration": in_seconds(3600)}


class Aws(Server):
    """Its every object says who asked for it. Keys are named after how they were got."""

    def __init__(self):
        super().__init__(self.dispatch)
        self.expired, self.issued, self.life = set(), 0, 3600

    def dispatch(self, request):
        signer = re.search(r"Credential=([^/]+)/\d+/([^/]+)", request.headers.get("authorization", ""))
        form = dict(urllib.parse.parse_qsl(request.body().decode()))
        if request.where == "/bucket/who":
            if signer[1] in self.expired:
                return request.reply(400, "<Error><Code>ExpiredToken</Code></Error>")
            text = f"{signer[1]} {request.headers['x-amz-security-token']} {signer[2]}".ljust(80)
            headers = {
                "etag": '"1"',
                "last-modified": "Thu, 01 Jan 2026 00:00:00 GMT",
                "content-range": "bytes 0-79/80",
            }
            request.reply(206 if request.headers["range"] else 200, text, headers)
        elif action := form.get("Action"):
            if "forbidden" in form["RoleArn"]:
                return request.reply(403, "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>")
            name = f"ROLE-{form.get('WebIdentityToken') or signer[1]}"
            fields = "".join(f"<{key}>{value}</{key}>" for key, value in keys(name, "SessionToken").items())
            result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
            request.reply(200, f"<{action}Response>{result}</{action}Response>")
        elif request.where == "/federation/credentials":
            name = f"SSO-{request.headers['x-amz-sso_bearer_token']}"
            found = {"accessKeyId": name, "secretAccessKey": "secret", "sessionToken": f"{name}-token"}
            request.reply(200, json.dumps({"roleCredentials": found | {"expiration": 4_000_000_000_000}}))
        elif request.where == "/container":
            self.issued += 1
            found = keys(f"{request.headers['authorization']}{self.issued}") | {"Expiration": in_seconds(self.life)}
            request.reply(200, json.dumps(found))
        elif request.where == "/latest/api/token":
            request.reply(200, "session", {"x-aws-ec2-metadata-token-ttl-seconds": "21600"})
        elif request.where.endswith("/security-credentials/"):
            request.reply(200, "reader")
        elif request.where.endswith("/security-credentials/reader"):
            request.reply(200, json.dumps(keys("INSTANCE") | {"Code": "Success"}))
        else:
            request.reply(404)


@pytest.fixture
def aws(cluster):
    aws = Aws()
    (cluster.folder / ".aws/sso/cache").mkdir(parents=True)
    cluster.env |= {"HOME": str(cluster.folder), "AWS_ENDPOINT_URL": aws.url}
    # The second is object_store's name for it.
    cluster.env |= {"AWS_EC2_METADATA_SERVICE_ENDPOINT": aws.url, "AWS_METADATA_ENDPOINT": aws.url}
    # So that a request for any other host would end here too.
    cluster.env |= {"http_proxy": aws.url, "https_proxy": aws.url, "no_proxy": "127.0.0.1"}
    return aws


def save(cluster, name, text):
    (cluster.folder / name).write_text(text)
    return str(cluster.folder / name)


def who(cluster, **variables):
    cluster.env |= variables
    name, token, region = cluster.gangway("run", "--local", *READ).split()
    assert token == ("None" if name == "BASE" else f"{name}-token")
    return name, region


def test_a_profile_assumes_a_role_and_has_its_own_endpoints(cluster, aws):
    del cluster.env["AWS_ENDPOINT_URL"]
    services = "".join(f"{service} =\n  endpoint_url = {aws.url}\n" for service in ["s3", "sts"])
    profile = f"{ROLE}\nsource_profile = base\nregion = eu-north-1\nservices = own\nendpoint_url = {aws.url}/not-here"
    save(cluster, ".aws/config", f"\ufeff[profile team]\n{profile}\n[services own]\n{services}".replace("\n", "\r\n"))
    save(cluster, ".aws/credentials", BASE)
    assert who(cluster, AWS_PROFILE="team") == ("ROLE-BASE", "eu-north-1")


def test_single_sign_on(cluster, aws):
    session = "[sso-session firm]\nsso_region = eu-west-1\nsso_start_url = https://firm.invalid/start"
    profile = "[default]\nsso_session = firm\nsso_account_id = 123456789012\nsso_role_name = reader"
    save(cluster, ".aws/config", f"{profile}\n{session}")
    assert "cannot get AWS credentials" in cluster.attempt("run", "--local", *READ).stderr
    token = json.dumps({"accessToken": "login", "expiresAt": in_seconds(3600)})
    save(cluster, f".aws/sso/cache/{hashlib.sha1(b'firm').hexdigest()}.json", token)
    assert who(cluster)[0] == "SSO-login"


def test_a_credential_process(cluster, aws):
    path = save(cluster, "keys.json", json.dumps(keys("PROCESS", "SessionToken") | {"Version": 1}))
    save(cluster, ".aws/config", f"[default]\ncredential_process = cat {path}")
    assert who(cluster)[0] == "PROCESS"


def test_a_web_identity(cluster, aws):
    cluster.env |= {"AWS_ROLE_ARN": ROLE.split()[-1], "AWS_ENDPOINT_URL_STS": aws.url}
    assert who(cluster, AWS_WEB_IDENTITY_TOKEN_FILE=save(cluster, "token", "pod"))[0] == "ROLE-pod"


def test_the_instance_is_asked_last_and_only_if_allowed(cluster, aws):
    assert "this machine has none" in cluster.attempt("run", "--local", *READ).stderr
    assert aws.requests == []
    assert who(cluster, AWS_EC2_METADATA_DISABLED="false")[0] == "INSTANCE"


def test_a_containers_keys_are_fetched_when_needed_and_kept_until_refused_or_old(cluster, aws):
    cluster.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{aws.url}/container"
    cluster.env["AWS_CONTAINER_AUTHORIZATION_TOKEN"] = "TASK"
    cluster.start_scheduler()
    cluster.start_executor("e1")
    cluster.gangway("run", "--", "true")
    assert aws.requests == []
    assert [cluster.gangway("run", *READ).split()[0] for _ in range(2)] == ["TASK1", "TASK1"]
    aws.expired, aws.life = {"TASK1"}, 4
    assert cluster.gangway("run", *READ).split()[0] != "TASK1"
    aws.life, issued = 3600, aws.issued
    until("the keys are renewed", lambda: cluster.gangway("run", *READ).split()[0] == f"TASK{issued + 1}")
    assert "TASK" not in (cluster.folder / "e1.log").read_text()


def test_empty_variables_count_as_unset(cluster, aws):
    names = "ACCESS_KEY_ID SECRET_ACCESS_KEY SESSION_TOKEN REGION DEFAULT_REGION PROFILE CONFIG_FILE CA_BUNDLE"
    names += " SHARED_CREDENTIALS_FILE ENDPOINT_URL ENDPOINT_URL_S3 ENDPOINT_URL_STS ROLE_ARN WEB_IDENTITY_TOKEN_FILE"
    save(cluster, ".aws/config", f"[default]\n{ROLE}\nsource_profile = base\nendpoint_url = {aws.url}")
    save(cluster, ".aws/credentials", BASE)
    assert who(cluster, **{f"AWS_{name}": "" for name in names.split()}) == ("ROLE-BASE", "us-east-1")


@pytest.mark.parametrize(
    "config,cause",
    [
        ("[profile other]", "no AWS profile `team`"),
        ("[profile team]\nregion", ".aws/config"),
        (f"[profile team]\n{ROLE}-forbidden\nsource_profile = base", "AccessDenied"),
        (f"[profile team]\n{ROLE}\nsource_profile = absent", "absent"),
    ],
)
def test_a_profile_that_fails_says_why_and_no_other_keys_are_tried(cluster, aws, config, cause):
    save(cluster, ".aws/config", config)
    save(cluster, ".aws/credentials", BASE)
    cluster.env |= {"AWS_PROFILE": "team", "AWS_EC2_METADATA_DISABLED": "false"}
    assert cause in cluster.attempt("run", "--local", *READ).stderr
    assert {where for _, where, _, _ in aws.requests} <= {"/"}
