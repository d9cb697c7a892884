"""The Lua scripts read an envelope as Python wrote it."""

from django_resicache._core import envelope
from django_resicache._redis.scripts import Script, spelled_out


def test_lua_reads_each_field_of_the_trailer(server):
    _, helpers, *_ = spelled_out(Script("django_resicache._store", "trailer")([]))
    raw = b"payload" + envelope.trailer(2**40 + 3, envelope.LOADED | envelope.ADDED, 70_001, 999)
    server.client.set("k", raw)
    reading = """
        local tail, flags = tail_of(KEYS[1]), {}
        for i, flag in ipairs({LOADED, ABSENT, TAGGED, ADDED}) do flags[i] = has_flag(tail, flag) and 1 or 0 end
        return {version_of(tail), timeout_of(tail), window_of(tail), flags}
    """
    found = server.client.eval(helpers + reading, 1, "k")
    assert found == [envelope.unpack(raw).version, 2**40 + 3, 70_001, [1, 0, 0, 1]]
