"""Credential providers and client certificates."""

import subprocess

import pytest
import redis
from django_redis import get_redis_connection
from redis.auth.token import SimpleToken
from redis.credentials import StreamingCredentialProvider

from tests.support.callers import Loader
from tests.support.deployments import Cluster
from tests.support.outages import no_patience, recovers, settle
from tests.support.servers import free_port


class Provider(StreamingCredentialProvider):
    """Like the real ones, it keeps only the last callback."""

    user, failure, callback = "first", None, None

    def get_credentials(self):
        if self.failure:
            raise self.failure("with a secret in its text")
        return self.user, "token"

    async def get_credentials_async(self):
        return self.get_credentials()

    def on_next(self, callback):
        self.callback = callback

    def on_error(self, callback):
        pass

    def is_streaming(self):
        return True

    def renew(self, user):
        self.user = user
        self.callback(SimpleToken("token", -1, 0, {"oid": user}))


@pytest.fixture
def own(start_server):
    server = start_server()
    for user in ("first", "second"):
        server.client.execute_command("ACL", "SETUSER", user, "on", ">token", "~*", "+@all")
    return server


def test_a_renewed_token_reaches_every_connection_of_every_alias(own, make_cache, drive):
    provider = Provider()
    caches = [
        drive(make_cache(location=own.url, CONNECTION_POOL_KWARGS={"credential_provider": provider})) for _ in range(2)
    ]

    def users():
        for cache in caches:
            assert cache.get_or_set("k", Loader()) == cache.get("k") == "loaded"
            assert cache.client.get_client().ping()
        return {client["user"] for client in own.client.client_list()} - {"default"}

    assert users() == {"first"}
    provider.renew("second")
    assert users() == {"second"}


@pytest.mark.parametrize("failure", [RuntimeError, OSError])
def test_a_provider_that_raises_is_an_outage(own, make_cache, drive, caplog, failure):
    provider = Provider()
    provider.failure = failure
    cache = drive(make_cache(location=own.url, CONNECTION_POOL_KWARGS={"credential_provider": provider}))
    assert cache.get_or_set("k", Loader()) == "loaded"
    cache.invalidate("k")
    with no_patience(), pytest.raises(redis.ConnectionError, match=f"provider raised {failure.__name__}"):
        cache.get("other")
    assert "secret" not in caplog.text
    provider.failure = None
    recovers(cache)
    settle(cache)
    assert [cache.get_or_set("k", Loader(value)) for value in ("new", "unused")] == ["new", "new"]


def untrusted(folder):
    certificate, key = str(folder / "certificate.pem"), str(folder / "key.pem")
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-subj", "/CN=stranger", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    return {"ssl_certfile": certificate, "ssl_keyfile": key}


CERTIFICATES = {
    "none": lambda folder: {"ssl_certfile": None, "ssl_keyfile": None},
    "untrusted": untrusted,
    "no such file": lambda folder: {"ssl_certfile": str(folder / "absent.pem")},
    "another's key": lambda folder: {"ssl_keyfile": untrusted(folder)["ssl_keyfile"]},
}


@pytest.mark.topologies("tls")
@pytest.mark.parametrize("certificate", CERTIFICATES.values(), ids=CERTIFICATES)
@pytest.mark.parametrize("more", [{}, {"PASSWORD": "any"}, {"CLUSTER": True}], ids=["plain", "password", "cluster"])
def test_a_bad_client_certificate_is_a_configuration_error(make_cache, deployment, drive, tmp_path, certificate, more):
    files = deployment[1]["CONNECTION_POOL_KWARGS"] | certificate(tmp_path)
    cache = drive(make_cache(location=deployment[0], CONNECTION_POOL_KWARGS=files, **more))
    for _ in range(10):  # Whether the server's alert or its reset is seen first is a race.
        with pytest.raises(redis.ConnectionError):
            cache.get_or_set("k", Loader())
    assert (cache.counters()["misconfigured"], cache.counters()["breaker_opened"]) == (10, 0)


@pytest.mark.topologies("tls")
def test_the_first_lock_on_a_tls_cluster_with_no_password_works(make_cache, deployment):
    files, port = deployment[1]["CONNECTION_POOL_KWARGS"], free_port()
    tls = ["--tls-port", port, "--tls-cluster", "yes", "--tls-cert-file", files["ssl_certfile"]]
    tls += ["--tls-key-file", files["ssl_keyfile"], "--tls-ca-cert-file", files["ssl_ca_certs"]]

    class TlsCluster(Cluster):
        def start(self):
            self.nodes = [self.server("--cluster-enabled", "yes", "--cluster-port", free_port(), *tls)]
            self.nodes[0].id = self.nodes[0].client.execute_command("CLUSTER", "MYID")
            self.nodes[0].client.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
            self._settle()

    with TlsCluster():
        for number in range(20):
            cache = make_cache(f"tls{number}", location=f"rediss://127.0.0.1:{port}/0", CLUSTER=True, **deployment[1])
            with cache.lock("job", timeout=60):
                assert get_redis_connection(f"tls{number}").exists(cache.make_key("job"))
