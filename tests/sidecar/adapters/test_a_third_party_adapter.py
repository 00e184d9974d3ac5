import re
import socketserver
import threading
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/guides/write-an-adapter.md"


class Shouts(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.readline().upper())


def test_the_adapter_in_the_docs_works_once_installed(mesh, tmp_path):
    (tmp_path / "my_package.py").write_text(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    installed = tmp_path / "my_package-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: my-package\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[agent_reach.adapters]\nline = my_package:LineAdapter\n")
    sidecar = mesh.add_sidecar(environment={"PYTHONPATH": str(tmp_path)})
    with socketserver.TCPServer(("127.0.0.1", 0), Shouts) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        sidecar.register(name="a", endpoint=f"line://127.0.0.1:{server.server_address[1]}")
        assert sidecar.send(agent="a", payload="hello").json()["result"] == "HELLO"
        server.shutdown()
