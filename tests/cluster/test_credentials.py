"""No metadata service is asked unless the user opts in. A server on loopback stands in for all."""

import itertools
import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from obstore.store import from_url

import refractal
from refractal import RefractalError
from refractal.results import bucket

ONCE = {"max_retries": 0}
VARIABLES = {
    "s3": "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_WEB_IDENTITY_TOKEN_FILE AWS_ROLE_ARN"
    " AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE AWS_SKIP_SIGNATURE",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS GOOGLE_SERVICE_ACCOUNT GOOGLE_SERVICE_ACCOUNT_KEY",
    "az": "AZURE_STORAGE_ACCOUNT_KEY AZURE_STORAGE_SAS_KEY AZURE_CLIENT_SECRET AZURE_CLIENT_ID"
    " AZURE_TENANT_ID AZURE_FEDERATED_TOKEN_FILE",
}


@pytest.fixture
def cloud(monkeypatch, tmp_path):
    """The server's address, and the paths that it has been asked for. It forbids them all."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_error(403)

        do_PUT = do_POST = do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        host = f"127.0.0.1:{server.server_port}"
        for name, value in {
            "HOME": str(tmp_path),
            "AWS_METADATA_ENDPOINT": f"http://{host}/metadata",
            "AWS_ENDPOINT": f"http://{host}/store",
            "AWS_ENDPOINT_URL_STS": f"http://{host}/login",
            "GCE_METADATA_HOST": f"{host}/metadata",
            "GCE_METADATA_IP": f"{host}/metadata",
            "GOOGLE_BASE_URL": f"http://{host}/store",
            "AZURE_MSI_ENDPOINT": f"http://{host}/metadata",
            "AZURE_STORAGE_ENDPOINT": f"http://{host}/store",
            "AZURE_AUTHORITY_HOST": f"http://{host}/login",
            "AZURE_STORAGE_ACCOUNT_NAME": "lab",
            **{f"{vendor}_ALLOW_HTTP": "true" for vendor in ("AWS", "AZURE", "GOOGLE")},
        }.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield host, paths
        server.shutdown()
    bucket._link.cache_clear()


def refusal(url):
    bucket._link.cache_clear()
    with pytest.raises(RefractalError) as caught:
        refractal.open_results(url)
    return str(caught.value)


@pytest.mark.parametrize("scheme", VARIABLES)
def test_whatever_would_send_obstore_to_the_metadata_service_is_refused(cloud, tmp_path, scheme):
    (host, paths), url, names = cloud, f"{scheme}://lab", VARIABLES[scheme].split()
    (token := tmp_path / "token").write_text("{}")
    values = {"FILE": token, "URI": f"http://{host}/login", "SIGNATURE": "false"}
    would_ask = 0
    for chosen in itertools.product((False, True), repeat=len(names)):
        with pytest.MonkeyPatch.context() as patch:
            for name in itertools.compress(names, chosen):
                patch.setenv(name, str(values.get(name.rpartition("_")[2], "a2V5ZA==")))
            paths.clear()
            said = refusal(url)
            assert not any(path.startswith("/metadata") for path in paths)
            with suppress(Exception):
                from_url(url, retry_config=ONCE).head("manifest.json")
            if any(path.startswith("/metadata") for path in paths):
                would_ask += 1
                assert any(f"set {name}" in said for name in names)
            elif paths:
                assert "credentials are incomplete" not in said
    assert would_ask


@pytest.mark.parametrize(
    ("scheme", "given", "missing"),
    [
        ("s3", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
        ("s3", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"),
        ("s3", "AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        ("s3", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
        ("s3", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
        ("az", "AZURE_CLIENT_SECRET AZURE_CLIENT_ID", "AZURE_TENANT_ID"),
        ("az", "AZURE_FEDERATED_TOKEN_FILE AZURE_STORAGE_TENANT_ID", "AZURE_CLIENT_ID"),
    ],
)
@pytest.mark.parametrize("opted_in", ["", "1"])
def test_the_missing_variable_is_named(cloud, monkeypatch, scheme, given, missing, opted_in):
    monkeypatch.setenv("REFRACTAL_INSTANCE_CREDENTIALS", opted_in)
    monkeypatch.setenv(missing.split()[0], "")
    for name in given.split():
        monkeypatch.setenv(name, "hush")
    said = refusal(f"{scheme}://lab")
    assert (f"set {missing}," in said, "hush" in said, cloud[1]) == (True, False, [])


@pytest.mark.parametrize("scheme", VARIABLES)
def test_the_machines_own_identity_is_used_when_asked_for(cloud, monkeypatch, scheme):
    monkeypatch.setenv("REFRACTAL_INSTANCE_CREDENTIALS", "1")
    monkeypatch.setenv("AZURE_CLIENT_ID", "one-of-its-identities")
    refusal(f"{scheme}://lab")
    assert cloud[1][0].startswith("/metadata")
