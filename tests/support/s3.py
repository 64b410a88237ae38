import contextlib

import boto3
from moto.server import ThreadedMotoServer


@contextlib.contextmanager
def s3_server():
    """The URL of an S3-compatible server on loopback, with a bucket called `lab`."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    boto3.client("s3", endpoint_url=url).create_bucket(Bucket="lab")
    try:
        yield url
    finally:
        server.stop()
