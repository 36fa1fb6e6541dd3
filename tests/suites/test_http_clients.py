"""The scheduler's pages, for clients that offer any protocols or none."""

import http.client
import json
import socket
import ssl

import pytest
import urllib3

NAME = "scheduler.gangway.internal"


@pytest.fixture
def access(cluster):
    cluster.start_scheduler()
    access = json.loads(cluster.access.read_text())
    return access["address"].split(":"), access["ca"], {"authorization": f"Bearer {access['token']}"}


def test_urllib3_gets_the_metrics_and_the_dashboard(access):
    (host, port), ca, headers = access
    pool = urllib3.HTTPSConnectionPool(host, int(port), ca_cert_data=ca, server_hostname=NAME, retries=False)
    assert b"gangway_" in pool.request("GET", "/metrics", headers=headers).data
    assert b"<html" in pool.request("GET", "/", headers=headers).data
    assert pool.request("GET", "/metrics").status == 401


@pytest.mark.parametrize("offer", [[], ["http/1.1"], ["http/1.0"], ["http/1.1", "h2"]])
def test_any_offer_is_served_while_another_client_is_silent(access, offer):
    address, ca, headers = access
    context = ssl.create_default_context(cadata=ca)
    context.set_alpn_protocols(offer)
    with socket.create_connection(address), socket.create_connection(address) as plain:
        connection = http.client.HTTPConnection(NAME)
        connection.sock = context.wrap_socket(plain, server_hostname=NAME)
        assert connection.sock.selected_alpn_protocol() == (offer or [None])[-1]
        if "h2" not in offer:
            connection.request("GET", "/metrics", headers=headers)
            assert connection.getresponse().status == 200
