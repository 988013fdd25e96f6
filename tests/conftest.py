"""Fixtures and hooks for all tests."""

import pytest
from hypothesis import settings

import epgnet
from epgnet._utils.messages import Message

pytest_plugins = ["cuda_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache_directory(tmp_path_factory):
    """Keep the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EPGNET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def strict_messages():
    """Fail where an f-string or `+` drops the keywords of a `Message`, which the command needs."""

    def reject_operation(message, *_):
        raise AssertionError(f"Combine this with Message(...): {str(message)!r}")

    with pytest.MonkeyPatch.context() as patch:
        for name in ("__format__", "__add__", "__radd__"):
            patch.setattr(Message, name, reject_operation, raising=False)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test whose published data is neither in EPGNET_DATA nor reachable."""
    try:
        return (yield)
    except epgnet.datasets.Unavailable as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def lobes():
    """A FISP sequence of 300 pulses in three lobes, after an inversion."""
    flip_deg = epgnet.trains.lobes([35, 60, 20], 300)
    return epgnet.Sequence(flip_deg, tr_ms=12, te_ms=3, ti_ms=20, pulse="gaussian")
