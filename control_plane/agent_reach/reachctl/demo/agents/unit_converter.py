"""Converts lengths with the standard library alone: an agent is an HTTP server, and one PUT registers it."""

import json
import os
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

METRES = {"m": 1, "km": 1000, "ft": 0.3048, "mi": 1609.344}

CONVERT = {
    "name": "convert_length",
    "description": "Convert a distance between metres, kilometres, feet and miles",
    "effects": "read_only",
    "input_schema": {
        "type": "object",
        "properties": {"value": {"type": "number"}, "from": {"enum": [*METRES]}, "to": {"enum": [*METRES]}},
        "required": ["value", "from", "to"],
    },
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        # The sidecar has checked the payload against the schema.
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        value = asked["value"] * METRES[asked["from"]] / METRES[asked["to"]]
        body = json.dumps({"value": round(value, 3), "unit": asked["to"]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    document = {
        "name": "unit_converter",
        "endpoint": f"http://127.0.0.1:{server.server_port}/",
        "capabilities": [CONVERT],
    }
    sidecar = HTTPConnection(os.environ["REACH_URL"].removeprefix("http://"))
    sidecar.request("PUT", "/v1/agents", json.dumps(document), {"Content-Type": "application/json"})
    if (reply := sidecar.getresponse()).status != 200:
        raise SystemExit(f"The sidecar refused to register this agent: {reply.read().decode()}")
    server.serve_forever()
