"""Catalogs in a folder, on S3, and behind Lance's own Namespace server; from Python and the command."""

import json
import pickle
import subprocess
import sys

import lance.namespace
import pyarrow as pa
import pytest
from s3_proxy import Proxy, Reply

import pilum


def namespace_server(root, **properties):
    return lance.namespace.RestAdapter("dir", {"root": str(root), **properties}, host="127.0.0.1", port=0)


@pytest.fixture(params=["folder", "s3", "rest"])
def location(request, tmp_path):
    if request.param == "rest":
        with namespace_server(tmp_path / "catalog") as server:
            yield f"http://127.0.0.1:{server.port}"
    else:
        yield request.getfixturevalue("url") if request.param == "s3" else str(tmp_path / "catalog")


@pytest.fixture
def catalog(location):
    return pilum.Catalog(location)


def names_in(table):
    return table.to_arrow()["name"].to_pylist()


def test_tables_are_created_listed_opened_and_dropped(catalog):
    assert catalog.list() == []
    catalog.create("cats", {"name": ["Tom"]}, unique="name").append({"name": ["Kit"]})
    catalog.create("dogs", pa.schema({"name": pa.string()}))
    with pytest.raises(pilum.AlreadyExists):
        catalog.create("cats", {"name": ["Other"]})
    assert pickle.loads(pickle.dumps(catalog)).list() == ["cats", "dogs"]
    assert [names_in(catalog.open("cats", version)) for version in (1, None)] == [["Tom"], ["Tom", "Kit"]]
    path = catalog.open("cats").path
    catalog.drop("cats")
    assert catalog.list() == ["dogs"] and not pilum.exists(path)
    for call in (catalog.open, catalog.drop):
        with pytest.raises(pilum.NotFound, match="cats"):
            call("cats")


def test_a_table_made_again_shows_none_of_the_old_one(catalog):
    def make(name):
        table = catalog.create("pets", {"name": [name]})
        table.create_index("name", "btree")
        assert table.count(pilum.col("name") == name) == 1
        return table

    old = make("old")
    catalog.drop("pets")
    assert make("new").delete("name = 'old'") == 0
    with pytest.raises((pilum.Conflict, pilum.NotFound)):
        old.append({"name": ["stray"]})
    assert names_in(catalog.open("pets")) == ["new"]


def test_odd_names_are_kept_and_come_in_pages(location):
    # In its root namespace, Lance's server loses tables with such names.
    catalog = pilum.Catalog(location, "zoo")
    names = sorted(["my data", "100%", "a%20b", "a b", "x#1", "café", "a?b", "a.b", "%2e%2e"])
    for name in names:
        catalog.create(name, {"name": [name]})
    assert catalog.list() == names
    assert [names_in(catalog.open(name))[0] for name in names] == names
    pages, token = [], None
    while not pages or token:
        page, token = catalog.list_page(token, limit=4)
        pages.append(page)
    assert pages == [names[:4], names[4:8], names[8:]]
    paths = [catalog.open(name).path for name in names]
    catalog.drop("a%20b")
    assert [name for name, path in zip(names, paths, strict=True) if not pilum.exists(path)] == ["a%20b"]


def test_a_name_cannot_leave_its_catalog(location, catalog):
    for name in ["", ".", "..", "../other", "a/b", "/root", "a\\b", "a$b", "a\0", "a\n", "x" * 256]:
        for call in (catalog.open, catalog.drop, lambda name: catalog.create(name, {"n": [1]})):
            with pytest.raises(pilum.InvalidInput, match="cannot be a name"):
                call(name)
        with pytest.raises(pilum.InvalidInput, match="cannot be a name"):
            pilum.Catalog(location, [name])


def test_namespaces_are_apart(location, catalog):
    outer, inner = pilum.Catalog(location, "zoo"), pilum.Catalog(location, ["zoo", "east wing"])
    inner.create("cats", {"name": ["Leo"]})
    outer.create("staff", {"name": ["Ann"]})
    assert [catalog.list(), outer.list(), inner.list()] == [[], ["staff"], ["cats"]]
    with pytest.raises(pilum.NotFound):
        catalog.drop("zoo")
    assert names_in(inner.open("cats")) == ["Leo"]


@pytest.mark.parametrize("location", ["folder", "s3"], indirect=True)
@pytest.mark.parametrize("name", ["cats", "files"])
def test_a_drop_spares_a_namespace_of_the_same_name(location, catalog, name):
    inner = pilum.Catalog(location, "zoo")
    inner.create(name, {"name": ["Leo"]})
    catalog.create("zoo", {"name": ["Berlin"]})
    with pytest.raises(pilum.InvalidInput, match="also a namespace"):
        catalog.drop("zoo")
    assert names_in(inner.open(name)) == ["Leo"]


def test_a_failed_create_leaves_the_name_free(catalog):
    with pytest.raises(pilum.Error):
        catalog.create("cats", {"name": ["Tom", "Tom"]}, unique="name")
    assert catalog.list() == []
    assert len(catalog.create("cats", {"name": ["Tom"]})) == 1


def test_the_command_works_by_name(location, tmp_path):
    def command(*words):
        options = ["--catalog", location, "--namespace", "zoo", "--json"]
        return subprocess.run(
            [sys.executable, "-m", "pilum", *words, *options], capture_output=True, text=True
        )

    (source := tmp_path / "cats.csv").write_text("name,age\nTom,3\nKit,1\n")
    assert json.loads(command("import", source, "my cats").stdout)["rows"] == 2
    assert json.loads(command("import", source, "my cats", "--mode", "append").stdout)["rows"] == 4
    assert "my cats" in command("tables").stdout
    assert "Kit" in command("take", "my cats", "3").stdout
    assert "cannot be a name" in command("drop", "../zoo").stderr
    assert pilum.Catalog(location, "zoo").list() == ["my cats"]
    assert command("drop", "my cats").returncode == 0
    assert pilum.Catalog(location, "zoo").list() == []


def test_a_server_says_how_to_reach_its_store(server, proxy, url):
    vended = proxy.options | {"allow_http": "true", "client_max_retries": "3"}
    properties = {f"storage.{key}": value for key, value in vended.items()}
    with namespace_server(url, vend_input_storage_options="true", **properties) as rest:
        location = f"http://127.0.0.1:{rest.port}"
        path = pilum.Catalog(location, "zoo").create("100% cats", {"name": ["Tom"]}).path
        assert path.startswith(url)
        # The caller's options win, however they are spelt.
        for options, is_proxied in [
            (None, True),
            ({"AWS_ENDPOINT_URL": server.options["aws_endpoint"]}, False),
        ]:
            with proxy.applying() as requests:
                assert names_in(
                    pilum.Catalog(location, "zoo", storage_options=options).open("100% cats")
                ) == ["Tom"]
            assert any(".root" in request.path for request in requests) == is_proxied
        pilum.Catalog(location, "zoo").drop("100% cats")
        assert not pilum.exists(path)


@pytest.fixture
def stub():
    """A server that answers by a rule, and a catalog of it with a token."""
    with Proxy(upstream=None) as stub:
        headers = {"Authorization": "Bearer token-of-the-test"}
        yield stub, pilum.Catalog(f"http://127.0.0.1:{stub.server_port}/prefix", headers=headers)


def answer(status=200, **fields):
    return Reply(status, json.dumps(fields).encode())


def test_a_server_cannot_set_options_that_read_local_files(server, stub, url):
    stub, catalog = stub
    pilum.write({"name": ["Tom"]}, url)
    vended = server.options | {"aws_web_identity_token_file": "/a/private/file"}
    with stub.applying(lambda _: answer(location=url, storage_options=vended)):
        table = catalog.open("cats")
    assert table._access.storage_options == server.options


def test_headers_are_sent_and_never_shown(stub):
    stub, catalog = stub
    with (
        stub.applying(lambda request: answer(401, error=f"bad {request.headers['authorization']}")) as log,
        pytest.raises(pilum.Io, match="bad Bearer <hidden>") as raised,
    ):
        catalog.list()
    assert log[0].path.startswith("/prefix/v1/namespace/%24/table/list")
    assert "token-of" not in f"{raised.value!r} {catalog!r}"
    with pytest.raises(pilum.InvalidInput, match="credentials go in headers") as raised:
        pilum.Catalog(f"http://me:hunter2@127.0.0.1:{stub.server_port}")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(200, b"<html>"), "Namespace server"),
        (answer(tables=["a"], page_token="again"), "repeats a page"),
        (Reply(307, headers={"location": "/elsewhere"}), "307"),
        (None, "connection"),
    ],
)
def test_a_server_that_misbehaves_is_named(stub, reply, cause):
    stub, catalog = stub
    with stub.applying(lambda _: reply), pytest.raises(pilum.Io, match=cause):
        catalog.list()


def test_a_web_page_is_not_taken_for_a_drop(stub):
    stub, catalog = stub
    with stub.applying(lambda _: Reply(200, b"<html>")), pytest.raises(pilum.Io, match="Namespace server"):
        catalog.drop("cats")


@pytest.mark.parametrize(
    ("status", "code", "error"),
    [
        (409, 14, pilum.Conflict),
        (409, 3, pilum.InvalidInput),
        (400, 4, pilum.NotFound),
        (500, 0, pilum.Unsupported),
        (403, 15, PermissionError),
        (401, None, PermissionError),
        (409, 99, pilum.AlreadyExists),
    ],
)
def test_a_server_s_error_goes_by_its_code(stub, status, code, error):
    stub, catalog = stub
    with (
        stub.applying(lambda _: answer(status, code=code, error="its words")),
        pytest.raises(error, match="its words"),
    ):
        catalog.drop("cats")


def test_a_busy_server_is_asked_again_and_a_change_in_doubt_is_not(stub):
    stub, catalog = stub
    answers = [answer(tables=["cats"]), answer(500, code=18), answer(429, code=21)]
    with stub.applying(lambda _: answers.pop()):
        assert catalog.list() == ["cats"]
    answers = [answer(), answer(500, code=18, error="broken"), answer(503, code=17)]
    with stub.applying(lambda _: answers.pop()), pytest.raises(pilum.Io, match="broken"):
        catalog.drop("cats")
