"""Each way to run Redis, on real servers, with the settings that reach it."""

import subprocess
import tempfile
from contextlib import ExitStack

from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot

from .proxy import ShardingProxy
from .servers import HOST, RedisServer, eventually, free_port

SYNC_AT_ONCE = ("--repl-diskless-sync-delay", 0)


class Deployment(ExitStack):
    """Entering one starts its servers. `location` and `options` go in `CACHES`."""

    def __enter__(self):
        self.primaries, self.replicas, self.options = [], [], {}
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.start()
            on_failure.pop_all()
        return self

    def server(self, *arguments, **options):
        return self.enter_context(RedisServer(*arguments, **options))

    def empty(self):
        for primary in self.primaries:
            primary.client.flushall()

    def names(self):
        return {name for primary in self.primaries for name in primary.names()}


def replicate(primary):
    """Return once a replica has all that the primary has."""

    def confirmed():  # WAIT covers what its own connection wrote, and so everything before that.
        return primary.client.pipeline(transaction=False).publish("sync", "").wait(1, 200).execute()[1]

    eventually(confirmed, 20, "the replica catches up")


class Replicated(Deployment):
    def start(self):
        primary = self.server(*SYNC_AT_ONCE)
        replica = self.server(*SYNC_AT_ONCE, "--replicaof", HOST, primary.port)
        self.primaries, self.replicas, self.location = [primary], [replica], [primary.url, replica.url]
        replicate(primary)


class Sentinel(Replicated):
    def start(self):
        super().start()
        self.sentinel = self.server("--sentinel", config=f"sentinel monitor site {HOST} {self.primaries[0].port} 1")
        self.notice_failures_after()
        self.location = "redis://site/0"
        self.options = {
            "CLIENT_CLASS": "django_redis.client.SentinelClient",
            "CONNECTION_FACTORY": "django_redis.pool.SentinelConnectionFactory",
            "SENTINELS": [(HOST, self.sentinel.port)],
        }
        eventually(self._knows_replica, 20)

    def notice_failures_after(self, down_after_ms=60_000, failover_timeout_ms=60_000):
        """By default, a busy machine neither sets off a failover nor aborts one."""
        limits = "down-after-milliseconds", down_after_ms, "failover-timeout", failover_timeout_ms
        self.sentinel.client.execute_command("SENTINEL", "SET", "site", *limits)

    def _knows_replica(self):
        return any(seen["master-link-status"] == "ok" for seen in self.sentinel.client.sentinel_slaves("site"))


def cluster_command(node, *arguments):
    return node.client.execute_command("CLUSTER", *arguments)


class Cluster(Deployment):
    def start(self):
        self.nodes = []
        self.primaries = [self.add_node() for _ in range(3)]
        for number, node in enumerate(self.primaries):
            cluster_command(node, "ADDSLOTS", *range(SLOTS * number // 3, SLOTS * (number + 1) // 3))
        self.location, self.options = [node.url for node in self.primaries], {"CLUSTER": True}
        self._settle()

    def add_node(self):
        node = self.server("--cluster-enabled", "yes", *SYNC_AT_ONCE)
        node.id = cluster_command(node, "MYID")
        cluster_command(node, "SET-CONFIG-EPOCH", len(self.nodes) + 1)
        for known in self.nodes:
            cluster_command(known, "MEET", HOST, node.port)
        self.nodes.append(node)
        return node

    def _settle(self):
        def agrees(node):
            known = cluster_command(node, "NODES")
            return b"state:ok" in cluster_command(node, "INFO") and all(peer.id in known for peer in self.nodes)

        eventually(lambda: all(map(agrees, self.nodes)), 30, "the cluster forms")

    def add_primary(self):
        self.primaries.append(self.add_node())
        self._settle()
        return self.primaries[-1]

    def add_replica(self, primary):
        replica = self.add_node()
        self._settle()
        cluster_command(replica, "REPLICATE", primary.id)
        eventually(lambda: replica.client.info("replication")["master_link_status"] == "up", 20)
        return replica

    def owner(self, name):
        ranges = cluster_command(self.primaries[0], "SLOTS")
        port = next(node[1] for first, last, node, *_ in ranges if first <= key_slot(name) <= last)
        return next(node for node in self.nodes if node.port == port)


class Migration:
    """The slot of `name` on its way to another primary. Leaving the block completes the move."""

    def __init__(self, cluster, name, target=None):
        self._cluster, self._slot, self.source = cluster, key_slot(name), cluster.owner(name)
        self.target = target or next(node for node in cluster.primaries if node is not self.source)

    def __enter__(self):
        cluster_command(self.target, "SETSLOT", self._slot, "IMPORTING", self.source.id)
        cluster_command(self.source, "SETSLOT", self._slot, "MIGRATING", self.target.id)
        return self

    def move(self, *names):
        if names:
            self.source.client.migrate(HOST, self.target.port, names, 0, 5000)

    def __exit__(self, *exc_info):
        self.move(*cluster_command(self.source, "GETKEYSINSLOT", self._slot, 10_000))
        for node in (self.target, self.source, *self._cluster.primaries):
            cluster_command(node, "SETSLOT", self._slot, "NODE", self.target.id)
        # Until all have heard the target's new epoch, the next move could get the same one and be undone.
        eventually(lambda: len(set(map(self._epoch_seen_by, self._cluster.primaries))) == 1, 30)

    def _epoch_seen_by(self, node):
        lines = cluster_command(node, "NODES").splitlines()
        return next(line.split()[6] for line in lines if line.startswith(self.target.id))


class Shards(Deployment):
    def start(self):
        self.primaries = [self.server() for _ in range(3)]
        self.location = [server.url for server in self.primaries]
        self.options = {"CLIENT_CLASS": "django_redis.client.ShardClient"}


class Proxied(Deployment):
    """One address that refuses scripts whose keys are in different slots, as a sharded Redis Enterprise does."""

    def start(self):
        self.primaries = [server := self.server()]
        self.location = self.enter_context(ShardingProxy(server.port)).url


class Tls(Deployment):
    """The server also asks for the client's certificate. One self-signed certificate plays every part."""

    def start(self):
        folder = self.enter_context(tempfile.TemporaryDirectory())
        certificate, key, port = f"{folder}/certificate.pem", f"{folder}/key.pem", free_port()
        command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        command += ["-subj", "/CN=tests", "-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate]
        subprocess.run(command, check=True, capture_output=True)
        files = ("--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate)
        self.primaries = [self.server("--tls-port", port, *files)]
        self.primaries[0].client.ping()  # Only now is every listener open.
        self.location = f"rediss://{HOST}:{port}/0"
        files = {"ssl_ca_certs": certificate, "ssl_certfile": certificate, "ssl_keyfile": key}
        self.options = {"CONNECTION_POOL_KWARGS": files}


class UnixSocket(Deployment):
    def start(self):
        self.primaries = [server := self.server("--unixsocket", "redis.sock")]
        server.client.ping()  # Only now is every listener open.
        self.location = f"unix://{server.folder}/redis.sock?db=1"


class Acl(Deployment):
    def start(self):
        self.primaries = [server := self.server()]
        # With no KEY_PREFIX, every key starts with a colon.
        rules = "on >for-tests ~:* +@all -@dangerous -@pubsub"
        server.client.execute_command("ACL", "SETUSER", "site", *rules.split())
        self.location, self.options = server.url, {"USERNAME": "site", "PASSWORD": "for-tests"}


DEPLOYMENTS = {
    "replica": Replicated,
    "sentinel": Sentinel,
    "cluster": Cluster,
    "shards": Shards,
    "proxy": Proxied,
    "tls": Tls,
    "unix": UnixSocket,
    "acl": Acl,
}
