"""A REST agent on the standard library's server, which shares no code with the mesh."""

import contextlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.sockets.add(self.connection)

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(Seen(self))
        with contextlib.suppress(OSError):
            self.server.behaviour(self)

    do_PUT = do_PATCH = do_DELETE = do_POST

    def do_GET(self):
        self.reply(*self.server.health)

    def json(self):
        return json.loads(self.body)

    def reply(self, body, status=200, content_type="application/json", headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        more = headers.items() if isinstance(headers, dict) else headers
        for name, value in [("content-type", content_type), ("content-length", len(body)), *more]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def start_stream(self):
        self.close_connection = True
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, *_):
        pass


class Seen:
    def __init__(self, handler):
        self.path, self.headers, self.body = handler.path, handler.headers, handler.body


def echo(call):
    call.reply(call.body, content_type=call.headers.get("content-type", "application/json"))


class HttpAgent(ThreadingHTTPServer):
    """Runs `behaviour(call)` for each POST, and keeps what it was sent in `requests`."""

    request_queue_size = 1024

    def __init__(self, behaviour=echo, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.behaviour, self.requests, self.sockets = behaviour, [], set()
        self.health = ({}, 200)
        self.endpoint = f"http://127.0.0.1:{self.server_port}/invoke"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        pass

    def stop(self):
        self.shutdown()
        self.server_close()
        for connection in list(self.sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.stop()
