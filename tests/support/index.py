"""A package index on this machine, with one tiny wheel that calls itself torch."""

import contextlib
import http.server
import io
import threading
import zipfile

VERSION = "2.99.0"


def wheel(name, version):
    file, about = io.BytesIO(), f"{name}-{version}.dist-info"
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(f"{name}/__init__.py", "raise ImportError('a stand-in')")
        archive.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{about}/RECORD", "")
    return file.getvalue()


class Index(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/simple"
        self.files = {
            f"torch-{VERSION}-py3-none-any.whl": wheel("torch", VERSION),
            "torch-2.98.0-cp27-cp27m-win32.whl": wheel("torch", "2.98.0"),
            "numpy-2.0-py3-none-any.whl": wheel("numpy", "2.0"),
        }
        self.was_asked, self.answers = threading.Event(), threading.Event()
        self.answers.set()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.was_asked.set()
        self.server.answers.wait(60)
        name, files = self.path.strip("/").rpartition("/")[2], self.server.files
        links = "".join(f'<a href="/{file}">{file}</a>' for file in files if file.startswith(name))
        body = files.get(name) or links.encode()
        with contextlib.suppress(OSError):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with Index() as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        yield index
        index.answers.set()
        index.shutdown()
