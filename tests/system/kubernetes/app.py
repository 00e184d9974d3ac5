"""The app of a test pod: a plain HTTP server that knows nothing of the mesh, and dies at SIGTERM."""

import json
import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

holding, released = threading.Event(), threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/release":
            released.set()
        self.answer(404 if self.path == "/holding" and not holding.is_set() else 200, {})

    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = {"served_by": os.uname().nodename}
        if payload.get("hold"):
            holding.set()
            released.wait()
        if then := payload.get("then"):
            with urlopen(f"{os.environ['REACH_URL']}/v1/send", json.dumps(then).encode()) as answer:
                reply["then"] = json.load(answer)["result"]
        self.answer(200, reply)

    def answer(self, status, document):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


signal.signal(signal.SIGTERM, lambda *_: os._exit(143))  # process 1 would ignore it
ThreadingHTTPServer(("", int(sys.argv[1])), Handler).serve_forever()
