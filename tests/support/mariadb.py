"""A real MariaDB on a free loopback port. `settings` is an entry for `DATABASES`."""

import getpass
import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile

from .servers import HOST, eventually, free_port

# The data is thrown away, so nothing waits for the disk.
QUICK = (
    "--innodb-doublewrite=0",
    "--innodb-file-per-table=0",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-log-file-size=16M",
    "--innodb-use-native-aio=0",
    "--debug-no-sync",
)


def _server_program():
    """Distributions keep it off an ordinary user's PATH."""
    return shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin:/usr/libexec")


def mariadb_available():
    return bool(_server_program() and importlib.util.find_spec("MySQLdb"))


class MariaDBServer:
    """Text has the default collation of Debian's packages, utf8mb4_general_ci."""

    def __init__(self):
        self.port = free_port()
        self.settings = {"ENGINE": "django.db.backends.mysql", "HOST": HOST, "PORT": self.port, "USER": "root"}

    def __enter__(self):
        self.folder = tempfile.mkdtemp(prefix="resicache-")
        # A server that starts deletes the temporary tables that it finds, even those of one that is being installed.
        folders = f"--datadir={os.path.join(self.folder, 'data')}", f"--tmpdir={self.folder}"
        common = ("--no-defaults", f"--user={getpass.getuser()}", *folders)
        subprocess.run(["mariadb-install-db", *common, "--skip-test-db", *QUICK], check=True, capture_output=True)
        command = [
            _server_program(),
            *common,
            f"--socket={os.path.join(self.folder, 'socket')}",
            f"--bind-address={HOST}",
            f"--port={self.port}",
            "--skip-grant-tables",
            "--character-set-server=utf8mb4",
            "--collation-server=utf8mb4_general_ci",
            *QUICK,
        ]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        eventually(self._ready, 60, "MariaDB accepts connections")
        return self

    def _ready(self):
        assert self.process.poll() is None, f"{self.process.args} exited"
        try:
            with socket.create_connection((HOST, self.port), timeout=30) as connection:
                return bool(connection.recv(1))  # It listens a while before it greets.
        except ConnectionError:
            return False

    def __exit__(self, *exc_info):
        self.process.kill()
        self.process.wait(60)
        shutil.rmtree(self.folder, ignore_errors=True)
