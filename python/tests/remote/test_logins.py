"""Where credentials come from, and their renewal. Each service that gives them out is a mock on loopback."""

import base64
import hashlib
import itertools
import json
import os
import pickle
import re
import ssl
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from multiprocessing.reduction import ForkingPickler

import gcs_server
import pytest
import s3_server
from s3_proxy import Proxy, Reply, refusal

import pilum

NO_ROOTS = b"<ListBucketResult></ListBucketResult>"
NO_BLOBS = b"<EnumerationResults><Blobs></Blobs></EnumerationResults>"
LATER = "2099-01-01T00:00:00Z"


class Cloud:
    """One mock as an empty store of each kind, and as the services whose paths are in `answers`."""

    def __init__(self, mock, home, monkeypatch):
        self.url, self.home, self.log = f"http://127.0.0.1:{mock.server_port}", home, mock.log
        self.answers, self._monkeypatch = {}, monkeypatch
        mock.rule = self._answer

    def _answer(self, request):
        if "list-type" in request.path or "comp=list" in request.path:
            return Reply(200, NO_ROOTS if "list-type" in request.path else NO_BLOBS)
        answer = self.answers.get(request.path.partition("?")[0], Reply(404))
        if isinstance(answer, dict):
            answer = json.dumps(answer)
        return Reply(200, answer.encode()) if isinstance(answer, str) else answer

    def set(self, **variables):
        for name, value in variables.items():
            self._monkeypatch.setenv(name, str(value))

    def file(self, name, text):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text))
        return path

    def request(self, scheme="s3", **options):
        """The request that looks for a table."""
        assert not pilum.exists(f"{scheme}://bucket/table", storage_options=options)
        return self.log[-1]

    def identity(self, scheme="s3", **options):
        """The key's id or the token that it is sent with."""
        sent = self.request(scheme, **options).headers["authorization"]
        return re.search("(?:Credential=|Bearer |SharedKey )([^/:]+)", sent)[1]


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    for name in [name for name in os.environ if re.match("AWS_|AZURE_|GOOGLE_|CLOUDSDK_|XDG_|APPDATA", name)]:
        monkeypatch.delenv(name)
    with Proxy(upstream=None) as mock:
        cloud = Cloud(mock, tmp_path, monkeypatch)
        cloud.set(HOME=tmp_path, AWS_ENDPOINT_URL=cloud.url, AWS_EC2_METADATA_SERVICE_ENDPOINT=cloud.url)
        cloud.set(AWS_SSO_ENDPOINT=f"{cloud.url}/sso", AWS_ENDPOINT_URL_STS=f"{cloud.url}/sts")
        cloud.set(GOOGLE_BASE_URL=cloud.url, GCE_METADATA_HOST=cloud.url.removeprefix("http://"))
        cloud.set(AZURE_STORAGE_ACCOUNT="account", AZURE_STORAGE_ENDPOINT=cloud.url)
        roles = "/latest/meta-data/iam/security-credentials/"
        cloud.answers = {"/latest/api/token": "token", roles: "role", f"{roles}role": aws_keys("INSTANCE")}
        yield cloud


def aws_keys(name):
    keys = {"AccessKeyId": name, "SecretAccessKey": "hush", "Token": "token", "SessionToken": "token"}
    return keys | {"Code": "Success", "Version": 1, "Expiration": LATER}


def test_a_profile_is_used_in_place_of_the_instance_s_role(cloud):
    assert cloud.identity() == "INSTANCE"
    sections = (
        f"[{name}]\naws_access_key_id={name}\naws_secret_access_key=s\n" for name in ("default", "a", "b")
    )
    cloud.file(".aws/credentials", "".join(sections))
    cloud.file(".aws/config", "[default]\nregion = us-west-2\n[profile a]\nregion = eu-north-1\n")
    assert cloud.identity() == "default"
    cloud.set(AWS_PROFILE="a")
    assert (cloud.identity(), cloud.identity(profile="b")) == ("a", "b")
    assert "/eu-north-1/s3/" in cloud.request().headers["authorization"]
    cloud.set(AWS_ACCESS_KEY_ID="VARIABLE", AWS_SECRET_ACCESS_KEY="s", AWS_SESSION_TOKEN="")
    assert (cloud.identity(), cloud.identity(profile="b")) == ("VARIABLE", "b")
    assert "x-amz-security-token" not in cloud.request().headers
    assert "x-amz-security-token" not in cloud.request(session_token="").headers


def test_a_login_that_fails_never_leads_to_the_instance_s_role(cloud):
    cloud.file(
        ".aws/config", "[profile broken]\ncredential_process = false\n[profile half]\naws_access_key_id=a\n"
    )
    for profile, cause in [
        ("mistyped", "no AWS profile"),
        ("broken", "cannot log in"),
        ("half", "incomplete"),
    ]:
        with pytest.raises(PermissionError, match=cause):
            cloud.request(profile=profile)
    with pytest.raises(PermissionError, match="web identity"):
        cloud.request(role_arn="arn:aws:iam::123456789012:role/r", web_identity_token_file="/no/such/file")
    cloud.set(AWS_EC2_METADATA_DISABLED="true")
    with pytest.raises(pilum.PermissionDenied, match="no AWS credentials"):
        cloud.request()
    assert cloud.log == []
    assert "authorization" not in cloud.request(skip_signature="true").headers


def test_single_sign_on_and_a_credential_process_are_used(cloud):
    cloud.file(
        ".aws/config",
        f"[profile tool]\ncredential_process = cat {cloud.file('keys', aws_keys('PROCESS'))}\n"
        "[profile work]\nsso_session = firm\nsso_account_id = 123456789012\nsso_role_name = reader\n"
        f"[sso-session firm]\nsso_region = us-east-1\nsso_start_url = {cloud.url}/start\n",
    )
    cache = f".aws/sso/cache/{hashlib.sha1(b'firm').hexdigest()}.json"
    cloud.file(cache, {"accessToken": "signed-in", "expiresAt": LATER})
    keys = {"accessKeyId": "SSO", "secretAccessKey": "s", "sessionToken": "t", "expiration": 4 * 10**12}
    cloud.answers["/sso"] = {"roleCredentials": keys}
    assert (cloud.identity(profile="work"), cloud.identity(profile="tool")) == ("SSO", "PROCESS")
    assert cloud.log[0].headers["x-amz-sso_bearer_token"] == "signed-in"


def test_a_container_s_role_and_a_web_identity_are_used(cloud):
    cloud.answers["/task"] = aws_keys("CONTAINER")
    cloud.set(AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{cloud.url}/task")
    assert cloud.identity() == "CONTAINER"
    keys = "".join(f"<{name}>{value}</{name}>" for name, value in aws_keys("WEB").items())
    cloud.answers["/sts"] = cloud.answers["/sts/"] = (
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult>"
        f"<Credentials>{keys}</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
    )
    cloud.set(
        AWS_ROLE_ARN="arn:aws:iam::123456789012:role/r", AWS_WEB_IDENTITY_TOKEN_FILE=cloud.file("jwt", "pod")
    )
    assert cloud.identity() == "WEB"
    asked = len(cloud.log)
    assert (cloud.identity(), len(cloud.log)) == ("WEB", asked + 1)


def test_google_s_default_credentials_are_used(cloud):
    token = {"expires_in": 3600, "token_type": "Bearer"}
    cloud.answers["/computeMetadata/v1/instance/service-accounts/default/token"] = token | {
        "access_token": "VM"
    }
    assert cloud.identity("gs") == "VM"

    cloud.answers["/exchange"] = token | {"access_token": "FEDERATED"}
    federated = {
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/p",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{cloud.url}/exchange",
        "credential_source": {"file": str(cloud.file("jwt", "pod"))},
    }
    cloud.set(CLOUDSDK_CONFIG=cloud.file("gcloud/application_default_credentials.json", federated).parent)
    assert cloud.identity("gs") == "FEDERATED"

    key = subprocess.run(["openssl", "genpkey", "-algorithm", "RSA"], capture_output=True, text=True).stdout
    account = {
        "type": "service_account",
        "client_email": "a@b.test",
        "private_key": key,
        "private_key_id": "1",
    }
    cloud.set(GOOGLE_APPLICATION_CREDENTIALS=cloud.file("account.json", account))
    claims = base64.urlsafe_b64decode(cloud.identity("gs").split(".")[1] + "==")
    assert json.loads(claims)["iss"] == "a@b.test"
    assert cloud.identity("gs", token="GIVEN") == "GIVEN"
    with pytest.raises(PermissionError, match=r"missing\.json"):
        cloud.request("gs", application_credentials="missing.json")


def test_azure_s_logins_are_used(cloud):
    token = {"expires_in": 3600, "expires_on": str(4 * 10**9), "token_type": "Bearer"}
    cloud.answers["/identity"] = token | {"access_token": "MANAGED"}
    assert cloud.identity("az", msi_endpoint=f"{cloud.url}/identity") == "MANAGED"

    cloud.answers["/tenant/oauth2/v2.0/token"] = token | {"access_token": "APP"}
    app = {"client_id": "app", "tenant_id": "tenant", "authority_host": cloud.url}
    assert cloud.identity("az", **app, client_secret="hush") == "APP"
    assert cloud.identity("az", **app, federated_token_file=str(cloud.file("jwt", "pod"))) == "APP"

    cloud.set(AZURE_STORAGE_KEY="a2V5")
    assert cloud.identity("az") == "account"
    assert (
        cloud.identity("az", connection_string="AccountName=other;AccountKey=a2V5;BlobEndpoint=" + cloud.url)
        == "other"
    )
    signed = cloud.request("az", sas_token="sv=1&sig=abc")
    assert "sig=abc" in signed.path and "authorization" not in signed.headers
    assert not pilum.exists("abfss://container@named.dfs.core.windows.net/table")
    assert cloud.log[-1].headers["authorization"].startswith("SharedKey named:")


def test_the_az_command_s_login_is_used(cloud):
    reply = {"accessToken": "CLI", "expiresOn": "2099-01-01 00:00:00.000000", "tokenType": "Bearer"}
    cloud.file("bin/az", f"#!/bin/sh\necho '{json.dumps(reply)}'\n").chmod(0o755)
    cloud.file(".azure/azureProfile.json", '\ufeff{"subscriptions": [{"id": "1"}]}')
    cloud.set(PATH=f"{cloud.home / 'bin'}:{os.environ['PATH']}")
    assert cloud.identity("az") == "CLI"


def test_a_bucket_in_another_region_is_followed_there(cloud):
    moved = Reply(301, headers={"x-amz-bucket-region": "eu-west-3"})
    with Proxy(
        None, lambda sent: Reply(200, NO_ROOTS) if "/eu-west-3/" in sent.headers["authorization"] else moved
    ) as s3:
        for _ in range(2):
            assert not pilum.exists("s3://bucket/table", storage_options=s3.options)
        assert len(s3.log) == 3


def test_a_private_certificate_authority_is_trusted_only_if_named(cloud):
    key, certificate = cloud.home / "key.pem", cloud.home / "certificate.pem"
    names = [
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-addext",
        "basicConstraints=CA:FALSE",
    ]
    request = [
        "openssl",
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        "rsa:2048",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run([*request, *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    store = Proxy(None, lambda _: Reply(200, NO_ROOTS))
    store.socket = tls.wrap_socket(store.socket, server_side=True)
    with store:
        options = store.options | {"aws_endpoint": f"https://127.0.0.1:{store.server_port}"}
        with pytest.raises(pilum.Io, match="certificate"):
            pilum.exists("s3://bucket/table", storage_options=options)
        cloud.set(AWS_CA_BUNDLE=certificate)
        assert not pilum.exists("s3://bucket/table", storage_options=options)


@pytest.fixture
def gcs():
    with gcs_server.running() as server:
        yield server


def rotating(gcs, **more):
    """A callback that revokes each token as it gives the next, and the list of those that it gave."""
    given = []

    def callback():
        given.append(f"rotated-{len(given)}")
        gcs.tokens = set(given[-2:])
        return {"token": given[-1]} | {name: make() for name, make in more.items()}

    return {"endpoint": gcs.options["google_base_url"], "credentials": callback}, given


def test_a_callback_renews_credentials_before_they_expire(gcs):
    options, given = rotating(gcs, expires_at=lambda: datetime.now(UTC) + timedelta(seconds=1))
    table = pilum.write({"n": [0]}, f"{gcs.root}/table", storage_options=options)
    for number in itertools.takewhile(lambda _: len(given) < 3, range(1, 1000)):
        table.append({"n": [number]})
        time.sleep(0.05)
    assert len(given) >= 3 and len(table.to_arrow()) == len(table) > 2
    assert b"callback" not in pickle.dumps(table)


def test_a_callback_is_asked_again_when_the_store_refuses(gcs):
    options, given = rotating(gcs)
    table = pilum.write({"n": [0]}, f"{gcs.root}/table", storage_options=options)
    assert len(given) == 1
    gcs.tokens = set()
    table.append({"n": [1]})
    assert (len(given), len(table)) == (2, 2)


@pytest.mark.parametrize(
    ("callback", "error", "cause"),
    [
        (lambda: 1 / 0, PermissionError, "ZeroDivisionError"),
        (lambda: "token", PermissionError, "must return a dict"),
        (lambda: {}, pilum.InvalidInput, "no key and no token"),
        (lambda: {"tokn": "a"}, pilum.InvalidInput, "tokn"),
        ("token", pilum.InvalidInput, "a function"),
    ],
)
def test_a_callback_that_fails_is_named(cloud, callback, error, cause):
    with pytest.raises(error, match=cause):
        cloud.request(credentials=callback)
    assert cloud.log == []


def test_a_catalog_s_credentials_are_asked_for_and_renewed(gcs):
    def describe(request):
        assert json.loads(request.body)["vend_credentials"] is True
        gcs.tokens = {token := f"vended-{len(rest.log)}"}
        vended = {"google_storage_token": token, "endpoint": gcs.options["google_base_url"]}
        vended["expires_at_millis"] = str(int((time.time() + 3600) * 1000))
        return Reply(200, json.dumps({"location": f"{gcs.root}/cats", "storage_options": vended}).encode())

    with Proxy(None, describe) as rest:
        location = f"http://127.0.0.1:{rest.server_port}"
        catalog = pilum.Catalog(location, headers={"Authorization": "Bearer of-the-catalog"})
        table = catalog.create("cats", {"n": [0]})
        assert len(rest.log) == 1
        for handle in (table, catalog.open("cats"), pickle.loads(ForkingPickler.dumps(table))):
            gcs.tokens = set()
            handle.append({"n": [1]})
        assert len(handle) == 4
        assert not re.search(b"vended|of-the-catalog", pickle.dumps(handle))
        assert {request.headers["authorization"] for request in rest.log} == {"Bearer of-the-catalog"}


def test_a_catalog_cannot_have_the_user_s_own_token_sent_elsewhere(cloud):
    with Proxy(None, lambda _: refusal(403, "AccessDenied")) as elsewhere:
        offered = {"endpoint": f"http://127.0.0.1:{elsewhere.server_port}"}
        cloud.answers["/v1/table/cats/describe"] = {
            "location": "gs://bucket/cats",
            "storage_options": offered,
        }
        cloud.set(GOOGLE_BEARER_TOKEN="mine")
        with pytest.raises(pilum.NotFound, match="no table"):
            pilum.Catalog(cloud.url).open("cats")
        assert elsewhere.log == []


def test_a_copy_to_another_cloud_is_not_sent_this_one_s_token(cloud, gcs):
    options = {"endpoint": gcs.options["google_base_url"], "token": gcs_server.TOKEN}
    table = pilum.write({"n": [0]}, f"{gcs.root}/table", storage_options=options)
    cloud.set(AWS_ACCESS_KEY_ID=s3_server.KEY_ID, AWS_SECRET_ACCESS_KEY="s")
    with pytest.raises(pilum.NotFound):
        table.copy_to("s3://bucket/copy")
    assert cloud.log and gcs_server.TOKEN not in str([request.headers for request in cloud.log])


def test_ctrl_c_ends_the_wait_for_a_store_that_throttles():
    program = "import sys, pilum\ntry: pilum.open('s3://bucket/t')\nexcept KeyboardInterrupt: sys.exit(7)"
    with Proxy(None, lambda _: refusal(503, "SlowDown")) as store:
        variables = os.environ | s3_server.environment(store.server_port)
        with subprocess.Popen([sys.executable, "-c", program], env=variables) as process:
            while not store.log and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(2)
            try:
                assert process.wait(30) == 7
            finally:
                process.kill()
