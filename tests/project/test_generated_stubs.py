import subprocess
import sys


def stubs(folder):
    return {
        str(file.relative_to(folder)): file.read_text()
        for file in folder.rglob("*_pb2*.py*")
        if file.suffix != ".pyc"
    }


def test_the_stubs_are_what_proto_generates(pytestconfig, tmp_path):
    root = pytestconfig.rootpath
    subprocess.run([sys.executable, root / "scripts/generate_stubs.py", tmp_path], check=True)

    assert stubs(tmp_path)
    assert stubs(root / "sdk") == stubs(tmp_path), "The stubs have drifted from proto/. Run `make proto`."
