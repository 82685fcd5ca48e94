"""The state of a folder, and a server that counts what it is sent."""

import contextlib
import http.server
import os
import threading


def state_of(folder):
    def state(path):
        if path.is_symlink():
            return os.readlink(path)
        return (path.stat().st_mode, path.read_bytes()) if path.is_file() else "a folder"

    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): state(path) for path in paths}


@contextlib.contextmanager
def counting_server(content=b"1 2 3"):
    """On this machine's loopback. Gives its address, and the list of the paths asked for."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *words):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def telling(address, what="''"):
    """A line for a script, whose files nobody sees while it runs. `what` is an expression."""
    connection = f"http.client.HTTPConnection({address!r})"
    return f"import http.client; {connection}.request('GET', '/' + str({what}))\n"
