"""A real S3 server on loopback. As a command, it serves a folder badly until its input ends, and then saves it."""

import logging
import random
import sys
import threading
import time

from moto.server import DomainDispatcherApplication, create_backend_app
from pyarrow import fs
from werkzeug.serving import make_server

SECRET = "not-to-be-logged"


def environment_for(port):
    return {
        "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_EC2_METADATA_DISABLED": "true",
    }  # fmt: skip


class Store:
    """moto's server with one bucket. It answers 503 to the requests that `is_down` names."""

    def __init__(self, port=0):
        self.is_down, app = lambda request: False, DomainDispatcherApplication(create_backend_app)

        def serve(request, respond):
            if not self.is_down(request):
                return app(request, respond)
            respond("503 Slow Down", [])
            return [b"<Error><Code>SlowDown</Code></Error>"]

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.server = make_server("127.0.0.1", port, serve, threaded=True)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.environment = environment_for(self.server.port)
        self.files = fs.S3FileSystem(
            access_key="key", secret_key=SECRET, region="us-east-1",
            endpoint_override=self.environment["AWS_ENDPOINT_URL"], allow_bucket_creation=True,
        )  # fmt: skip
        self.files.create_dir("bucket")


def _serve_badly(port, folder, seed):
    """One request in ten fails, and from some request on, all do for five seconds."""
    store, rng, times = Store(int(port)), random.Random(seed), []
    fs.copy_files(folder, "bucket", destination_filesystem=store.files)
    outage = rng.randrange(250)

    def is_down(_):
        times.append(time.monotonic())
        return rng.random() < 0.1 or (len(times) > outage and times[-1] < times[outage] + 5)

    store.is_down = is_down
    print("ready", flush=True)
    sys.stdin.read()
    store.is_down = lambda _: False
    fs.copy_files("bucket", folder, source_filesystem=store.files)
    print(f"an outage at request {outage} of {len(times)}")


if __name__ == "__main__":
    _serve_badly(*sys.argv[1:])
