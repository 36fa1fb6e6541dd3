"""An HTTP server whose answers a test decides."""

import contextlib
import http.client
import http.server
import ssl
import threading
import urllib.parse


class Request(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def respond(self):
        url = urllib.parse.urlsplit(self.path)
        self.where, self.query = url.path, dict(urllib.parse.parse_qsl(url.query, keep_blank_values=True))
        self.length = int(self.headers.get("content-length", 0))
        self.server.requests.append((self.command, self.where, self.query, self.length))
        with contextlib.suppress(OSError):
            self.server.answer(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    def body(self):
        return self.rfile.read(self.length)

    def reply(self, status, body=b"", headers=None):
        body = body.encode() if isinstance(body, str) else body
        self.send_response_only(status)
        for name, value in ({"content-length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def refuse(self, status, code, more="", headers=None):
        self.body()
        self.reply(status, f"<Error><Code>{code}</Code>{more}</Error>", headers)

    def ask(self, port, body=None):
        """The answer of the server at that port, as `reply` takes it."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as server:
            server.request(self.command, self.path, body or self.body(), dict(self.headers))
            answer = server.getresponse()
            headers = {name.lower(): value for name, value in answer.getheaders()}
            headers.pop("transfer-encoding", None)
            return answer.status, answer.read(), headers

    def pass_on(self, port):
        self.reply(*self.ask(port))

    def fall_silent(self):
        """Until the client gives up."""
        self.rfile.read()
        self.close_connection = True


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, answer, tls=None, address="127.0.0.1"):
        """`tls` is a folder with server.crt and server.key."""
        super().__init__((address, 0), Request)
        self.answer, self.requests = answer, []
        self.url = f"{'https' if tls else 'http'}://{address}:{self.server_port}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls / "server.crt", tls / "server.key")
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()
