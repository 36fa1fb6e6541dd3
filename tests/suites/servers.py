"""A real PostgreSQL and a real S3 server on loopback, and a relay that can break the way to either."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import uuid
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions
from conftest import free_port, until

KEY, SECRET, PASSWORD = "test-key", "test-secret-4f1c9a", "test-password-7d2e5b"


class Postgres:
    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        # It refuses to run as root.
        self.options = {"cwd": self.folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        (self.folder / "password").write_text(PASSWORD)
        if "user" in self.options:
            shutil.chown(self.folder, "nobody")
        initdb = ["initdb", "data", "--username=gangway", "--auth=scram-sha-256", "--pwfile=password", "--no-sync"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self.options)
        self.url = f"postgres://gangway:{PASSWORD}@127.0.0.1:{self.port}"
        self.start()

    def start(self, *settings):
        command = ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", *settings]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self.options)
        ready = ["pg_isready", "--quiet", "--host=127.0.0.1", f"--port={self.port}"]
        until("PostgreSQL is ready", lambda: subprocess.run(ready).returncode == 0)

    def stop(self, how=signal.SIGINT):
        """SIGQUIT skips the checkpoint, as a crash would."""
        self.process.send_signal(how)
        self.process.wait()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        sql(f"{self.url}/postgres", f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)


def sql(url, statement):
    return subprocess.check_output(["psql", url, "--no-psqlrc", "-Atc", statement], text=True).strip()


class S3:
    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = [
            f"-{part}.port{kind}={free_port()}" for part in ["master", "volume", "filer"] for kind in ["", ".grpc"]
        ]
        ports += [f"-s3.port={self.port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
        # Each bucket takes seven volumes.
        settings = ["-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=2000"]
        self.process = subprocess.Popen(
            ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=s3.json"]
            + ports
            + settings,
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=botocore.config.Config(proxies={}, retries={"total_max_attempts": 6}),
        )
        until("the S3 server is ready", self.is_ready)

    def is_ready(self):
        with contextlib.suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return self.client.put_object(Bucket=self.new_bucket(), Key="ready", Body=b"yes")

    def env(self, port=None):
        endpoint = f"http://127.0.0.1:{port or self.port}"
        return {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}

    def new_bucket(self):
        name = f"test-{uuid.uuid4().hex}"
        self.client.create_bucket(Bucket=name)
        return name

    def put(self, bucket, key, body):
        self.client.put_object(Bucket=bucket, Key=key, Body=body)

    def get(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def keys(self, bucket, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def unfinished_uploads(self, bucket):
        return self.client.list_multipart_uploads(Bucket=bucket).get("Uploads", [])

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)


class Relay:
    """Passes connections on to a port. While `failing` it answers 503, and while not `flowing` it is silent."""

    def __init__(self, target):
        self.target, self.failing, self.refused, self.flowing = target, False, 0, threading.Event()
        self.flowing.set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.target))
                for ends in [(near, far), (far, near)]:
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                self.flowing.wait()
                if self.failing:
                    if b" HTTP/1.1\r\n" in data[:2000]:
                        self.refused += 1
                        source.sendall(b"HTTP/1.1 503 Slow Down\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
                    break
                sink.sendall(data)
        for end in [source, sink]:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()
