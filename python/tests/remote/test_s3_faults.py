"""A store that drops replies, delays, throttles, or cannot create a key only if it is absent."""

import io
import pickle
import random
import re
import time
import traceback
from datetime import timedelta

import gcs_server
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import s3_server
from pages import run_page
from s3_proxy import Proxy, Reply, Request, refusal

import pilum


def numbers(url):
    return pilum.open(url, context=pilum.Context()).to_arrow()["n"].to_pylist()


def once(applies, rule):
    """`rule` for the first request that it applies to."""
    left = [rule]
    return lambda request: (left.pop() if left and applies(request) else Request.forward)(request)


def unreliable(seed):
    """Fails a request in six, in every way, and never one request twice running."""
    chance, failed = random.Random(seed), set()

    def rule(request):
        identity = (request.method, request.path, request.headers.get("range"))
        fault = chance.randrange(30) if identity not in failed else None
        (failed.add if fault in range(5) else failed.discard)(identity)
        if fault == 0:
            return refusal(503, "SlowDown")
        if fault == 1:
            return None
        time.sleep(0.03 if fault == 5 else 0)
        reply = request.forward()
        if fault == 4 and "range" in request.headers:
            return Reply(reply.status, reply.body[: len(reply.body) // 2], reply.headers)
        return {2: None, 3: refusal(500, "InternalError")}.get(fault, reply)

    return rule


def test_a_life_on_an_unreliable_store_equals_one_on_a_disk(proxy, url, scenes, tmp_path):
    changes = [
        lambda table: table.create_index("embedding", "ivf_pq"),
        lambda table: table.create_index("note", "full_text"),
        lambda table: table.create_index("device", "btree"),
        lambda table: table.append(scenes.slice(2000)),
        lambda table: table.delete("device < 100"),
        lambda table: table.update({"vehicle": "tram"}, "id < 50"),
        lambda table: table.upsert({"id": [7, 9000], "device": [1, 2]}, on="id"),
        lambda table: table.add_columns(lambda rows: {"twice": pc.multiply(rows["id"], 2)}, reads="id"),
        lambda table: table.optimize(),
        lambda table: table.cleanup(timedelta(0)).versions,
    ]

    def live(place, **options):
        table = pilum.write(scenes.slice(0, 2000), place, context=pilum.Context(cache=0), **options)
        for change in changes:
            yield change(table), table.version, table.take([1500, 3, 700]), table.count("device < 300")
        yield table.to_arrow(), table.verify().files
        yield table.search("embedding", [0.5] * 16, recall=1, filter="device < 500")
        yield table.search("embedding", scenes["embedding"][2500], k=1, columns="_rowid")["_distance"]
        yield table.search_text("note", "rain tunnel")

    with proxy.applying(unreliable(1)):
        remote = list(live(url, storage_options=proxy.options))
    assert remote == list(live(tmp_path / "local"))


@pytest.mark.parametrize("answer", [None, refusal(500, "InternalError")], ids=["nothing", "an error"])
def test_a_commit_that_lands_and_is_not_acknowledged_counts_once(proxy, url, answer):
    def misleading():
        return once(lambda request: request.is_commit, lambda request: request.forward() and answer)

    table = pilum.write({"n": [1]}, url, storage_options=proxy.options)
    for change in (lambda: table.append({"n": [2]}), table.compact):
        with proxy.applying(misleading()) as requests:
            change()
        assert sum(request.is_commit for request in requests) == 2
    assert (table.version, numbers(url)) == (3, [1, 2])
    table.verify(history=True)


def test_a_commit_that_times_out_once_is_sent_again(proxy, url):
    table = pilum.write({"n": [1]}, url, storage_options=proxy.options | {"timeout": "2s"})
    with proxy.applying(once(lambda request: request.is_commit, lambda _: time.sleep(2.5))):
        table.append({"n": [2]})
    assert (table.version, numbers(url)) == (2, [1, 2])


def test_a_commit_that_lands_late_is_unknown_and_loses_no_file(server, proxy, url):
    table = pilum.write(
        {"n": [1]}, url, storage_options=proxy.options | {"timeout": "2s", "retry_timeout": "1s"}
    )
    with (
        proxy.applying(lambda request: time.sleep(2.5) if request.is_commit else request.forward()) as log,
        pytest.raises(pilum.CommitUnknown, match="version 2"),
    ):
        table.append({"n": [2]})
    assert numbers(url) == [1]
    assert next(request for request in log if request.is_commit).forward().status == 200
    assert numbers(url) == [1, 2]
    pilum.open(url).verify()


@pytest.fixture
def films(proxy, url):
    schema = pa.schema({"n": pa.int64(), "film": pa.large_binary()})
    return pilum.write(schema, url, blobs="film", storage_options=proxy.options)


def ends_an_upload(request):
    return request.method == "POST" and "uploadId=" in request.path


def test_an_upload_that_ends_unacknowledged_is_kept(proxy, films):
    # The client's retry finds that the upload is no longer open.
    with proxy.applying(once(ends_an_upload, lambda sent: sent.forward() and refusal(404, "NoSuchUpload"))):
        films.append_blobs({"n": [1]}, "film", [io.BytesIO(bytes(17 << 20))])
    assert films.verify().bytes > 17 << 20


@pytest.mark.parametrize(
    "fails", [ends_an_upload, lambda sent: "partNumber=2" in sent.path], ids=["end", "part"]
)
def test_a_failed_upload_is_aborted(server, proxy, films, fails):
    with proxy.applying(once(fails, lambda _: refusal(403, "AccessDenied"))), pytest.raises(pilum.Io):
        films.append_blobs({"n": [1]}, "film", [io.BytesIO(bytes(17 << 20))])
    assert server.client.list_multipart_uploads(Bucket=s3_server.BUCKET).get("Uploads", []) == []
    assert len(pilum.open(films.path)) == 0


def test_bytes_damaged_on_the_way_are_refused_and_not_kept(proxy, url, scenes, tmp_path):
    def garbled(request):
        reply = request.forward()
        return Reply(reply.status, reply.body[::-1], reply.headers)

    scenes = scenes.append_column("noise", [np.random.default_rng(0).random((len(scenes), 50)).tolist()])
    pilum.write(scenes, url)
    context = pilum.Context(disk_cache=(tmp_path, 16 << 20))
    table = pilum.open(url, storage_options=proxy.options, context=context)
    table.take([0], "id")
    with proxy.applying(garbled), pytest.raises(pilum.Corrupt):
        table.take(range(0, len(scenes), 10))
    assert table.to_arrow() == scenes


def test_the_newest_version_is_found_in_a_listing_of_any_order(proxy, url):
    """As in S3's directory buckets."""
    table = pilum.write({"n": [0]}, url, storage_options=proxy.options)
    for number in range(19):
        table.set_metadata({"n": str(number)})
    with proxy.applying() as requests:
        pilum.open(url, storage_options=proxy.options)
    first = requests[0].forward().body
    token = re.search(rb"<NextContinuationToken>.*?</NextContinuationToken>", first)[0]
    roots = [
        b"<Contents><Key>%s/versions/%016x.root</Key><Size>1</Size>"
        b"<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
        % (url.split("/")[-1].encode(), 2**64 - 1 - version)
        for version in range(1, 21)
    ]

    def oldest_first(request):
        if "list-type" not in request.path:
            return request.forward()
        page = roots[16:] if "continuation-token" in request.path else [*roots[:16], token]
        return Reply(200, b"<ListBucketResult>%s</ListBucketResult>" % b"".join(page))

    with proxy.applying(oldest_first):
        assert pilum.open(url, storage_options=proxy.options).version == 20


def unconditionally(server, request):
    """Makes a PUT afresh, since the condition is signed."""
    server.write(request.path.split("/", 2)[2], request.body)
    return Reply(200, headers={"etag": '"0"'})


@pytest.mark.parametrize("answer", ["ignores", "NotImplemented"])
def test_a_store_without_create_if_absent_can_be_read_and_not_written(server, proxy, url, answer):
    def rule(request):
        if "if-none-match" not in request.headers:
            return request.forward()
        return unconditionally(server, request) if answer == "ignores" else refusal(501, answer)

    pilum.write({"n": [1]}, url)
    before = server.keys(url)
    with proxy.applying(rule):
        table = pilum.open(url, storage_options=proxy.options)
        assert len(table.to_arrow()) == 1
        for change in (lambda: table.append({"n": [2]}), lambda: table.tag("a")):
            with pytest.raises(pilum.Unsupported, match=f"only if it is absent.*{answer}"):
                change()
    assert server.keys(url) == before


@pytest.mark.parametrize("status", [400, 501])
def test_alibaba_oss_is_written_by_its_own_header(server, proxy, url, status):
    def like_oss(request):
        if "if-none-match" in request.headers:
            return refusal(status, "NotImplemented")
        if request.is_commit and rivals:
            rivals.pop().append({"n": [2]})
        is_taken = request.path.split("/", 2)[2] in server.keys(url) if request.method == "PUT" else False
        if is_taken and request.headers.get("x-oss-forbid-overwrite") == "true":
            return refusal(409, "FileAlreadyExists")
        return request.forward()

    rivals = []
    with proxy.applying(like_oss):
        table = pilum.write({"n": [1]}, url, storage_options=proxy.options)
        rivals.append(pilum.open(url))
        table.append({"n": [3]})
        table.cleanup(timedelta(0))
    assert numbers(url) == [1, 2, 3]


def test_credentials_are_in_no_error_repr_or_file(server, proxy, url, scenes, tmp_path, capfd):
    token, password = "session/token+of=the-test", "password-in-a-url"
    options, context = proxy.options, pilum.Context(disk_cache=(tmp_path, 1 << 20))
    catalog = pilum.Catalog(url, storage_options=options, context=context)
    table = catalog.create("scenes", scenes)
    with table.profile() as profile:
        table.to_arrow()
    shown = [repr(table), table._repr_html_(), table.explain(), repr(profile), repr(catalog), repr(context)]

    def echoing(request):
        sent = f"{request.headers['authorization']} {request.headers.get('x-amz-security-token')}"
        return refusal(403, "SignatureDoesNotMatch", f"{sent}<StringToSign>{sent.encode().hex()}")

    def opening(place=url, **more):
        return lambda: pilum.open(place, storage_options=options | more)

    mistakes = [
        catalog.list,
        table.refresh,
        table.verify,
        lambda: table.append(scenes),
        opening(aws_session_token=token),
        opening(aws_session_token=token + "\n"),
        opening(aws_secret_key=s3_server.SECRET),
        opening(aws_session_token=token.encode()),
        opening(aws_endpoint=options["aws_endpoint"].replace("//", f"//me:{password}@")),
        opening(url.replace("//", f"//{s3_server.KEY_ID}:{s3_server.SECRET}@")),
    ]
    for mistake in mistakes:
        with proxy.applying(echoing), pytest.raises((pilum.Error, TypeError)) as raised:
            mistake()
        shown += traceback.format_exception(raised.value)
    assert "SignatureDoesNotMatch" in str(shown)
    files = [*map(server.read, server.keys(url)), (tmp_path / "pilum.cache").read_bytes()]
    everything = b"".join(files) + str([shown, capfd.readouterr()]).encode()
    for secret in (s3_server.KEY_ID, s3_server.SECRET, token, password):
        assert secret.encode() not in everything
        assert secret.encode().hex().encode() not in everything


def test_a_purge_fails_where_deleted_objects_are_kept(server):
    server.client.create_bucket(Bucket="versioned")
    server.client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    table = pilum.write({"n": [1, 2]}, "s3://versioned/table")
    table.delete("n = 1")
    with pytest.raises(pilum.Unsupported, match="versioning"):
        table.compact(purge=True)
    table = pilum.open(table.path, storage_options={"noncurrent_versions_expire": "true"})
    assert table.compact(purge=True).rows_rewritten == 1


def test_retries_are_logged(proxy, url, caplog):
    pilum.write({"n": [1]}, url)
    with caplog.at_level("INFO", "pilum"), proxy.applying(once(bool, lambda _: refusal(503, "SlowDown"))):
        assert len(pilum.open(url, storage_options=proxy.options)) == 1
    assert "503" in caplog.text


def test_options_win_over_the_environment(proxy, server, url, monkeypatch):
    pilum.write({"n": [1]}, url)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", proxy.options["aws_endpoint"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-other-keys")
    with proxy.applying() as requests:
        table = pilum.open(url, storage_options=server.options)
        assert len(pickle.loads(pickle.dumps(table)).to_arrow()) == 1
    assert requests == []


def test_the_manual_s_page_runs(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page("object-stores.md")


def test_throttling_and_timeouts_are_retried_for_as_long_as_is_set(proxy, url):
    table = pilum.write({"n": [1]}, url, storage_options=proxy.options)
    refusals = [refusal(400, "RequestTimeout"), refusal(429, "TooManyRequests"), refusal(503, "SlowDown")]
    with proxy.applying(lambda sent: refusals.pop() if refusals and sent.method == "PUT" else sent.forward()):
        table.append({"n": [2]})
    assert numbers(url) == [1, 2]
    started = time.monotonic()
    with proxy.applying(lambda _: refusal(503, "SlowDown")), pytest.raises(pilum.Io, match="SlowDown"):
        pilum.open(url, storage_options=proxy.options | {"retry_timeout": "500ms"})
    assert time.monotonic() - started > 0.5
    with pytest.raises(pilum.InvalidInput, match=r"retry_timeout.*a duration"):
        pilum.open(url, storage_options=proxy.options | {"retry_timeout": "soon"})


def test_an_endpoint_that_has_never_answered_is_not_tried_for_minutes(url):
    with pytest.raises(pilum.Io, match="refused") as raised:
        pilum.open(url, storage_options=s3_server.options(s3_server.free_ports(1)[0]))
    assert "retries" not in str(raised.value)


@pytest.mark.parametrize("has_written", [False, True])
def test_read_only_keys_raise_a_permission_error(proxy, url, has_written):
    pilum.write({"n": [1]}, url, storage_options=proxy.options if has_written else None)
    table = pilum.open(url, storage_options=proxy.options)
    with proxy.applying(
        lambda sent: sent.forward() if sent.method in "GET HEAD" else refusal(403, "AccessDenied")
    ):
        for change in (lambda: table.append({"n": [2]}), lambda: table.tag("a"), lambda: table.branch("b")):
            with pytest.raises(pilum.PermissionDenied, match="AccessDenied"):
                change()


def test_a_commit_that_is_refused_after_an_attempt_in_doubt_is_unknown(proxy, url):
    table = pilum.write({"n": [1]}, url, storage_options=proxy.options)
    answers = [refusal(403, "AccessDenied"), None]
    with (
        proxy.applying(lambda sent: answers.pop() if sent.is_commit else sent.forward()),
        pytest.raises(pilum.CommitUnknown),
    ):
        table.tag("a")


def is_delete(request):
    return request.method == "POST" and "delete" in request.path


def refusing_keys(server, ending, codes):
    """The rule by which batches delete all but the keys with this ending, until `codes` has run out."""

    def rule(request):
        keys = re.findall("<Key>(.*?)</Key>", request.body.decode()) if is_delete(request) else []
        if not codes or not any(key.endswith(ending) for key in keys):
            return request.forward()
        code, errors = codes.pop(), ""
        for key in keys:
            if key.endswith(ending):
                errors += f"<Error><Key>{key}</Key><Code>{code}</Code><Message>no</Message></Error>"
            else:
                server.client.delete_object(Bucket=s3_server.BUCKET, Key=key)
        return Reply(200, f"<DeleteResult>{errors}</DeleteResult>".encode())

    return rule


@pytest.mark.parametrize("ending", [".pilum", "fffffffffffffffe.root", "fffffffffffffffd.root", ".dropping"])
def test_a_drop_that_fails_for_some_keys_leaves_no_table_and_can_be_finished(server, proxy, url, ending):
    catalog = pilum.Catalog(url, storage_options=proxy.options)
    table = catalog.create("cats", {"n": [1]})
    table.append({"n": [2]})
    table.branch("kittens")
    with proxy.applying(refusing_keys(server, ending, ["AccessDenied"])), pytest.raises(PermissionError):
        catalog.drop("cats")
    assert catalog.list() == [] and not pilum.exists(table.path, storage_options=proxy.options)
    for call in (
        lambda: catalog.open("cats"),
        lambda: catalog.open("cats", 1),
        lambda: catalog.open("cats", branch="kittens"),
        lambda: catalog.create("cats", {"n": [3]}),
    ):
        with pytest.raises(pilum.NotFound, match="drop it again"):
            call()
    with proxy.applying(refusing_keys(server, ending, ["SlowDown", "InternalError"])):
        catalog.drop("cats")
    assert server.keys(url) == set()


def test_a_cleanup_deletes_in_batches(server, proxy, url):
    table = pilum.write({"n": [0]}, url, storage_options=proxy.options)
    for number in range(12):
        table = pilum.write({"n": [number]}, url, mode="overwrite", storage_options=proxy.options)
    with proxy.applying() as requests:
        assert table.cleanup(timedelta(0)).files >= 12
    assert 1 <= sum(is_delete(request) or request.method == "DELETE" for request in requests) <= 4
    assert sum(key.endswith(".pilum") for key in server.keys(url)) == 1


def test_keys_that_are_no_paths_are_passed_over():
    # The S3 servers of these tests would tidy such keys up.
    with gcs_server.running() as server, Proxy(server.port) as proxy:
        catalog = pilum.Catalog(server.root, storage_options=server.options_at(proxy.server_port))
        table = catalog.create("cats", {"n": [1]})
        foreign = {"/x", "cats//x", "cats/files//x", "cats/files/", "cats/versions/..", "cats/versions/a\tb"}
        for key in foreign:
            server.write(key, b"theirs")
        table.append({"n": [2]})
        table.cleanup(timedelta(0))
        assert (catalog.list(), len(catalog.open("cats").to_arrow())) == (["cats"], 2)
        catalog.drop("cats")
        assert set(server.objects) == foreign
