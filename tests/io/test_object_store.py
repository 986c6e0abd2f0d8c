"""Model files and checkpoints on an S3 server that runs on loopback."""

import os
import threading
import uuid
from functools import partial, partialmethod

import fsspec
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daskml_cocoa import CalibratedClassifier, load_model, save_model
from tests.catalogue import clean_fit, make, table
from tests.disturbance import MODELS, disturbed, lazy_data, signature
from tests.thresholds import checkpoint_every_round

s3fs = pytest.importorskip("s3fs")
moto = pytest.importorskip("moto.moto_server.werkzeug_app")
serving = pytest.importorskip("werkzeug.serving")


class Server:
    """moto's S3. It denies the requests for which `denies(environ)` is true."""

    def __init__(self):
        self.app, self.denies = moto.create_backend_app("s3"), lambda _: False

    def __call__(self, environ, respond):
        if not self.denies(environ):
            return self.app(environ, respond)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        respond("403 Forbidden", [("Content-Type", "application/xml")])
        return [b"<Error><Code>AccessDenied</Code><Message>Denied</Message></Error>"]


@pytest.fixture(scope="module")
def server():
    listener = serving.make_server("127.0.0.1", 0, server := Server(), threaded=True)
    server.endpoint = f"http://127.0.0.1:{listener.port}"
    (thread := threading.Thread(target=listener.serve_forever, args=[0.01])).start()
    yield server
    listener.shutdown()
    thread.join()


@pytest.fixture
def environment(server):
    """With this, a client that is given no options still looks for no other host or credentials."""
    return {
        "AWS_ENDPOINT_URL": server.endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@pytest.fixture
def options(server, environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    options = {"endpoint_url": server.endpoint, "key": "dummy", "secret": "dummy"}
    options["config_kwargs"] = {"proxies": {}}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)  # for `checkpoint_dir`
    monkeypatch.setattr(server, "denies", server.denies)
    return options


@pytest.fixture
def other(options):
    """Another process's view of the store, which shares no cache with ours."""
    return s3fs.S3FileSystem(**options, skip_instance_cache=True, use_listings_cache=False)


@pytest.fixture
def bucket(other):
    other.mkdir(name := uuid.uuid4().hex)
    return name


def test_a_model_needs_only_the_right_to_put_and_to_get(server, options, other, bucket):
    X, y = table("LinearSVC")
    model, url = CalibratedClassifier(clean_fit("LinearSVC")).fit(X, y), f"s3://{bucket}/v[1]/é m"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "denies", lambda request: request["REQUEST_METHOD"] != "PUT")
        save_model(model, url, storage_options=options)
    loaded = load_model(url, storage_options=options)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert other.find(bucket) == [f"{bucket}/v[1]/é m"]
    with pytest.raises(FileNotFoundError):
        load_model(f"{url}2", storage_options=options)


def test_a_file_that_another_process_wrote_is_read_afresh(options, other, bucket):
    save_model(clean_fit("Lasso"), f"s3://{bucket}/old", storage_options=options)
    fsspec.filesystem("s3", **options).ls(bucket)
    for name in ("old", "new"):
        with other.open(f"{bucket}/{name}", "wb") as file:
            save_model(clean_fit("Ridge"), file)
        loaded = load_model(f"s3://{bucket}/{name}", storage_options=options)
        assert_array_equal(loaded.coef_, clean_fit("Ridge").coef_)


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_failed_upload_leaves_the_old_file(in_parts, server, options, other, bucket, monkeypatch):
    def is_denied(request):
        later = "partNumber=2" in request["QUERY_STRING"]
        return request["REQUEST_METHOD"] == "PUT" and (later or not in_parts)

    url, large = f"s3://{bucket}/m", make("Lasso").fit(*table("Lasso"))
    save_model(clean_fit("Ridge"), url, storage_options=options)
    if in_parts:  # of the least size that S3 allows
        large.notes_ = np.random.default_rng(0).integers(256, size=11 << 20, dtype=np.uint8)
        put = partialmethod(s3fs.S3FileSystem._put_file, chunksize=5 << 20)
        monkeypatch.setattr(s3fs.S3FileSystem, "_put_file", put)
    server.denies = is_denied
    with pytest.raises(PermissionError):
        save_model(large, url, storage_options=options | {"skip_instance_cache": True})
    assert_array_equal(load_model(url, storage_options=options).coef_, clean_fit("Ridge").coef_)
    assert other.find(bucket) == [f"{bucket}/m"]


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["primal", "trees"])
def test_a_fit_resumes_from_the_last_checkpoint_that_arrived(
    name, client, server, environment, other, bucket, monkeypatch, log
):
    def deny():
        server.denies = lambda request: request["REQUEST_METHOD"] == "PUT"

    def crash():
        raise KeyboardInterrupt

    client.run(lambda: os.environ.update(environment))
    checkpoint_every_round(monkeypatch)
    monkeypatch.setattr("daskml_cocoa.runtime.loop._TASK_SECONDS", 0)
    X, y = lazy_data()
    twin = MODELS[name]().fit(X, y)

    def model():
        return MODELS[name]().set_params(checkpoint_dir=f"s3://{bucket}/fits")

    with pytest.warns(RuntimeWarning, match="Cannot save"), pytest.raises(KeyboardInterrupt):
        disturbed(model(), X, y, {4: deny, 12: crash})
    server.denies = lambda _: False
    assert len(other.find(bucket)) == 1
    assert signature(model().fit(X, y)) == signature(twin)
    assert f"Resuming from s3://{bucket}/fits/" in log.text
    assert not other.find(bucket)


def test_a_fit_without_a_cluster_resumes(other, bucket, monkeypatch, log):
    def crash():
        raise KeyboardInterrupt

    checkpoint_every_round(monkeypatch)
    data = table("LogisticRegression")
    model = partial(make, "LogisticRegression", solver="newton")
    with pytest.raises(KeyboardInterrupt):
        disturbed(model(checkpoint_dir=f"s3://{bucket}"), *data, {3: crash})
    resumed = model(checkpoint_dir=f"s3://{bucket}").fit(*data)
    assert "Resuming from s3://" in log.text
    assert_array_equal(resumed.coef_, model().fit(*data).coef_)
    assert not other.find(bucket)


def test_a_misspelt_bucket_is_refused_and_not_created(other, bucket):
    with pytest.raises(ValueError, match="cannot hold a checkpoint"):
        make("Ridge", checkpoint_dir=f"s3://{bucket}x/fits").fit(*table("Ridge"))
    assert not other.exists(f"{bucket}x")
