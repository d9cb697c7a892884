import subprocess

import psycopg
import pytest

from tests import ROOT
from tests.support.postgres import any_postgres
from tests.support.servers import RedisServer

from .releases import FIRST_RELEASE, Site


@pytest.fixture(scope="session")
def first_tree(tmp_path_factory):
    """The first release's package and manual."""
    command = ["git", "archive", FIRST_RELEASE, "django_resicache", "README.md", "docs"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.exit(
            f"The upgrade tests need commit {FIRST_RELEASE}, the first release. Use a full clone, "
            f"or run `git fetch --unshallow`. git said: {archive.stderr.decode().strip()}",
            returncode=1,
        )
    folder = tmp_path_factory.mktemp("first-release")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="session")
def postgres():
    with any_postgres() as server:
        yield server.settings


@pytest.fixture(scope="module")
def site(request, first_tree, tmp_path_factory, postgres, shared_deployment):
    """With an empty database and empty Redis servers, which neither release has seen."""
    name = request.path.stem
    account = {key.lower(): postgres[key] for key in ("HOST", "PORT", "USER", "PASSWORD")}
    with psycopg.connect(**account, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    cluster = shared_deployment("cluster")
    cluster.empty()
    with RedisServer() as redis:
        yield Site(tmp_path_factory.mktemp(name), first_tree, redis, cluster, postgres | {"NAME": name})


@pytest.fixture
def nothing_logged(site):
    yield
    assert site.take_complaints() == []
