"""`toporoute serve` as a process, with no cluster."""

import asyncio
import json
import os
import signal
import socket
import subprocess
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from sandbox.processes import listening
from sandbox.waiting import wait_for
from tests.integration.serving import SERVE, Load, Server, pod, review, workers_of
from webhook.cluster.certificates import LOOPBACK, Pair, renewed


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("serve"), "--workers=2") as running:
        yield running


def test_a_review_gets_its_patch_and_anything_else_gets_400(server):
    response = server.caller.mutate(review(uid="abc"))
    answer = json.loads(response.data)["response"]
    assert (response.status, response.headers["content-type"]) == (200, "application/json")
    assert (answer["uid"], answer["allowed"], answer["patchType"]) == ("abc", True, "JSONPatch")
    assert [server.caller.mutate(body).status for body in (b"", b"{}", b"\xff")] == [400, 400, 400]


def test_five_hundred_fresh_connections_at_once_are_all_answered_counted_and_logged(server):
    async def call(index):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.caller.port, ssl=server.caller.tls)
        body = review(uid=f"burst-{index}")
        writer.write(b"POST /mutate HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        status = await reader.readline()
        writer.close()
        return status

    async def burst():
        return await asyncio.gather(*map(call, range(500)))

    before = server.caller.metric("toporoute_decisions_total", outcome="patched")
    assert set(asyncio.run(burst())) == {b"HTTP/1.1 200 OK\r\n"}
    wait_for(lambda: server.caller.metric("toporoute_decisions_total", outcome="patched") >= before + 500, "the counts")
    # Each scrape may reach either worker.
    assert {server.caller.metric("toporoute_decisions_total", outcome="patched") - before for _ in range(10)} == {500}
    wait_for(lambda: server.log.read_text().count('"burst-') == 500, "one line for each decision")
    assert all(json.loads(line) for line in server.log.read_text().splitlines())


def test_the_log_has_changes_and_denials_but_no_env_value_or_key(server):
    for uid, topology in (("logged-none", None), ("logged-patch", "2x2|2x4"), ("logged-denial", "a||b")):
        secretive = pod({"toporoute.dev/topology": topology} if topology else {})
        secretive["spec"]["containers"][0]["env"] = [{"name": "TOKEN", "value": "hunter2"}]
        server.caller.mutate(review(secretive, uid))
    wait_for(lambda: server.log.read_text().count('"logged-') >= 2, "both lines")
    log = server.log.read_text()
    assert [text in log for text in ("logged-patch", "logged-denial")] == [True, True]
    assert [text for text in ("logged-none", "hunter2", "PRIVATE KEY") if text in log] == []


def test_killed_workers_are_replaced_and_their_counts_survive(tmp_path):
    with Server(tmp_path) as server:
        server.caller.mutate()
        assert server.caller.metric("toporoute_decisions_total") == 1
        (worker,) = workers_of(server.pid)
        os.kill(worker, signal.SIGKILL)
        wait_for(lambda: worker not in workers_of(server.pid), "the worker to die")
        wait_for(server.caller.ready, "its replacement")
        assert server.caller.mutate().status == 200
        assert server.caller.metric("toporoute_decisions_total") == 2
        assert wait_for(lambda: server.caller.metric("toporoute_worker_restarts_total"), "the count") == 1


def test_the_server_exits_when_worker_after_worker_dies(tmp_path):
    with Server(tmp_path) as server:

        def kill_workers():
            for worker in workers_of(server.pid):
                with suppress(ProcessLookupError):
                    os.kill(worker, signal.SIGKILL)
            return not server.running

        wait_for(kill_workers, "the server to give up")
        assert server.stop() == 1
        assert '"severity":"ERROR"' in server.log.read_text()


def test_workers_do_not_outlive_a_killed_parent(tmp_path):
    command = [*SERVE, "--port=0", f"--cert-dir={tmp_path}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        port = int(json.loads(parent.stderr.readline())["message"].split(",")[0].rpartition(":")[2])
        assert listening(port)
        parent.kill()
    wait_for(lambda: not listening(port), "the port to close")


def test_a_server_removes_its_own_directory_and_a_killed_ones_but_not_a_running_ones(tmp_path):
    def directories():
        return set(tmp_path.glob("toporoute-serve-*"))

    with Server(tmp_path):
        (killed,) = directories()
    with Server(tmp_path):
        (running,) = directories()
        with Server(tmp_path, "--shutdown-delay=0") as other:
            assert other.stop(grace=30) == 0
        assert directories() == {running} != {killed}


def test_a_second_server_does_not_share_the_port(server, tmp_path):
    command = [*SERVE, f"--port={server.caller.port}"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60).returncode == 2


def test_sigterm_fails_readiness_keeps_serving_closes_connections_and_then_drains(tmp_path):
    with Server(tmp_path, "--shutdown-delay=600") as server:
        kept = server.caller.connect()

        def closes():
            kept.request("POST", "/mutate", review())
            response = kept.getresponse()
            assert json.load(response)["response"]["allowed"]
            return response.will_close

        assert not closes()
        body = review()
        head = b"POST /mutate HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body)
        with server.caller.raw(head) as under_way, server.caller.raw() as idle:
            server.send_signal(signal.SIGTERM)
            wait_for(closes, "an answer that closes its connection")
            assert server.caller.call("GET", "/readyz").status == 503
            assert server.caller.call("GET", "/healthz").status == 200
            assert server.caller.mutate().status == 200
            server.send_signal(signal.SIGINT)  # Cuts the delay short.
            assert idle.recv(1) == b""
            under_way.sendall(body)
            assert under_way.recv(100).startswith(b"HTTP/1.1 200")
        wait_for(lambda: not server.running, "the server to exit")
        assert server.stop() == 0


def mount(directory, name, files):
    """Swap the files as the kubelet does in a Secret volume."""
    (directory / name).mkdir(parents=True)
    for key in ("tls.crt", "tls.key"):
        (directory / name / key).write_bytes(files[key])
        if not (directory / key).is_symlink():
            (directory / key).symlink_to(f"..data/{key}")
    (directory / "..data_tmp").symlink_to(name)
    (directory / "..data_tmp").replace(directory / "..data")


@pytest.mark.parametrize("workers", [1, 2])
def test_a_swapped_certificate_is_served_with_no_failed_call_and_a_broken_one_is_not(tmp_path, workers):
    first, second, third = (renewed({}, LOOPBACK, datetime.now(UTC)) for _ in range(3))
    mount(tmp_path / "certs", "..1", first)
    with Server(tmp_path, f"--workers={workers}", trust=[each["ca.crt"] for each in (first, second, third)]) as server:
        caller, kept = server.caller, server.caller.connect()

        def renewals():
            return server.log.read_text().count("serving a new certificate")

        def fresh():
            assert caller.mutate().status == 200

        def reused():
            kept.request("POST", "/mutate", review())
            assert json.load(kept.getresponse())["response"]["allowed"]

        with Load(fresh, fresh, fresh, reused) as load:
            mount(server.certs, "..2", second)
            wait_for(lambda: renewals() == 1, "the second certificate")
            mount(server.certs, "..3", third | {"tls.key": first["tls.key"]})
            wait_for(lambda: "tls.key is not the key of tls.crt" in server.log.read_text(), "a warning")
            assert caller.certificate() == second["tls.crt"]
            (server.certs / "tls.key").write_bytes(third["tls.key"])
            wait_for(lambda: renewals() == 2, "the third certificate")
            assert caller.certificate() == third["tls.crt"]
        assert load.done and load.failures == []
        assert len(workers_of(server.pid)) == workers
        wait_for(lambda: caller.metric("toporoute_decisions_total") >= load.done, "every worker's counts")
        assert caller.metric("toporoute_worker_restarts_total") == 0
        assert caller.metric("toporoute_certificate_errors_total")
        expiry = Pair(third["tls.crt"], b"").expiry.timestamp()
        assert caller.metric("toporoute_certificate_expiry_timestamp_seconds") == expiry


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--port={taken}"], "Give another --host or --port"),
        (["--cert-dir=half"], "Provide both tls.crt and tls.key"),
        (["--kubeconfig=half/tls.crt"], "cannot use half/tls.crt to reach a cluster"),
        (["--cert-secret=a"], "--cert-secret needs a cluster"),
        (["--cert-secret=a", "--cert-dir=b"], "give only one"),
        (["--rescue-after=nan"], "give 0 or more"),
    ],
)
def test_unusable_input_exits_2_and_names_the_fix(tmp_path, flags, complaint):
    (tmp_path / "half").mkdir()
    (tmp_path / "half/tls.crt").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*SERVE, "--port=0", *(flag.format(taken=taken.getsockname()[1]) for flag in flags)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert complaint in done.stderr
