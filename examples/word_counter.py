"""An agent with no SDK: any server that answers a POST will do. word_counter.yaml describes it."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps({"words": len(payload["text"].split())}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


port = int(sys.argv[1]) if len(sys.argv) > 1 else 9011
server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
print(f"Listening on http://127.0.0.1:{server.server_port}/count", flush=True)
server.serve_forever()
