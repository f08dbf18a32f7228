"""A Hugging Face hub on the loopback address, for the real client. It keeps large files on Xet, as the real one does."""

import hashlib
import http.server
import subprocess
import sys
import threading
import time
from urllib.parse import unquote

COMMIT = "c" * 40
_UPLOAD = """
import sys, warnings, hf_xet
warnings.simplefilter("ignore")
print(hf_xet.upload_files([sys.argv[1]], sys.argv[2], None, None, None, None)[0].hash)
"""


class LoopbackHub(http.server.ThreadingHTTPServer):
    """`variables` are those of the commands that are to use it."""

    def __init__(self, folder, variables):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address, self.store = f"http://127.0.0.1:{self.server_port}", f"local://{folder}"
        self.files, self.xet_hashes, self.variables = {}, {}, variables
        variables["HF_ENDPOINT"] = self.address
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, name, file, on_xet=True):
        """`name` is `owner/repo/path`."""
        self.files[name] = file.read_bytes()
        if on_xet:
            command = [sys.executable, "-c", _UPLOAD, file, self.store]
            uploaded = subprocess.run(command, env=self.variables, capture_output=True, text=True, check=True)
            self.xet_hashes[name] = uploaded.stdout.strip()


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def do_GET(self):
        hub = self.server
        repo, _, rest = unquote(self.path).lstrip("/").partition("/resolve/")
        name = f"{repo}/{rest.partition('/')[2]}"
        if self.path == "/xet-token":
            expiry = int(time.time()) + 3600
            self.answer(200, {"X-Xet-Cas-Url": hub.store, "X-Xet-Access-Token": "-", "X-Xet-Token-Expiration": expiry})
        elif (content := hub.files.get(name)) is None:
            self.answer(404, {"X-Error-Code": "EntryNotFound"})
        elif name in hub.xet_hashes:  # Its bytes are not served here, so they can come only through Xet.
            linked = {"X-Linked-Etag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Linked-Size": len(content)}
            xet = {"X-Xet-Hash": hub.xet_hashes[name], "X-Xet-Refresh-Route": f"{hub.address}/xet-token"}
            self.answer(200, linked | xet)
        else:
            self.answer(200, {"ETag": hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()}, content)

    do_HEAD = do_GET
