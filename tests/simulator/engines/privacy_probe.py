"""Starts a private cluster behind a recording proxy, and prints its sockets and HTTP requests.

The proxy forwards nothing. The test also runs this in a loopback-only network namespace if it can.
"""

import json
import os
import socketserver
import threading
import time
import urllib.request

import psutil

requests = []


class Recorder(socketserver.StreamRequestHandler):
    def handle(self):
        requests.append(self.rfile.readline().decode().strip())
        self.wfile.write(b"HTTP/1.0 204 No Content\r\n\r\n")


proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder)
threading.Thread(target=proxy.serve_forever, daemon=True).start()
for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
    os.environ[name] = f"http://127.0.0.1:{proxy.server_address[1]}"
os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1,localhost"
urllib.request.urlopen("http://control.invalid/")  # Shows that the proxy does record.

import ray  # noqa: E402 - imported first, as a user's program may have done

from simulator import RayEngine, run  # noqa: E402

original_environment = dict(os.environ)
with RayEngine(2) as engine:
    bits = run("send-sample", n=4, players=10, engine=engine).bits.total
    time.sleep(1)
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [socket for process in processes for socket in process.net_connections("inet")]
    home = ray.get(ray.remote(lambda: os.environ["HOME"]).remote())
    token_required = ray.get(ray.remote(lambda: os.environ["RAY_AUTH_MODE"]).remote()) == "token"
report = {
    "bits": bits,
    "requests": requests,
    "listening": [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN],
    "peers": [s.raddr.ip for s in sockets if s.raddr],
    "home": home,
    "token_required": token_required,
    "changed_variables": [
        k
        for k in ("HOME", "TMPDIR", "RAY_AUTH_TOKEN")
        if os.environ.get(k) != original_environment.get(k)
    ],
}
print(json.dumps(report))
