import pytest
from prometheus_client import REGISTRY

from sidecar.config.reloading import POLL_SECONDS, Reloading
from sidecar.support.errors import ConfigError
from tests.rig.sinks import WorkerClock, no_descriptors_left
from tests.rig.waiting import wait_until


def parse(*contents):
    if b"bad" in contents:
        raise ConfigError("it is bad")
    return b"+".join(contents)


class Mount:
    """A folder laid out and updated as the kubelet does for a ConfigMap, with a value that follows it."""

    def __init__(self, folder):
        self.folder, self.file, self.clock, self.versions = folder, folder / "config", WorkerClock(), 0
        self.file.symlink_to("..data/config")

    def publish(self, content):
        self.versions += 1
        version = self.folder / f"..{self.versions}"
        version.mkdir()
        (version / "config").write_bytes(content)
        (self.folder / "..data_tmp").symlink_to(version.name)
        (self.folder / "..data_tmp").rename(self.folder / "..data")

    def follow(self, fallback=None, on_change=None):
        value = Reloading(self.folder.name, [self.file], parse, fallback)
        value.follow(self.clock, on_change)
        return value

    def poll(self, times=2):
        self.clock.pump([POLL_SECONDS] * times)

    def poll_until(self, condition):
        wait_until(lambda: self.poll(1) or condition())

    def metric(self, name):
        return REGISTRY.get_sample_value(f"audit_sidecar_{name}", {"config": self.folder.name})


@pytest.fixture
def mount(tmp_path):
    return Mount(tmp_path)


def test_a_symlink_swap_is_followed(mount):
    mount.publish(b"one")
    value = mount.follow()
    mount.publish(b"two")
    mount.poll_until(lambda: value.current == b"two")


def test_a_file_caught_half_written_is_never_used(mount):
    mount.publish(b"one")
    value = mount.follow()
    for content in (b"t", b"tw", b"two"):
        value.consider([content])
        assert value.current == b"one"
    value.consider([b"two"])
    assert value.current == b"two"


@pytest.mark.parametrize(
    "spoil", [lambda file: file.write_bytes(b"bad"), lambda file: file.resolve().unlink()]
)
def test_the_last_good_value_stays_and_the_failure_counts_once(mount, spoil):
    mount.publish(b"one")
    changes = []
    value = mount.follow(on_change=lambda: changes.append(value.current))
    spoil(mount.file)
    mount.poll_until(lambda: mount.metric("config_invalid"))
    mount.poll(times=10)
    assert (value.current, mount.metric("config_invalid"), mount.metric("reload_failures_total")) == (
        b"one",
        1,
        1,
    )
    mount.publish(b"one")
    mount.poll_until(lambda: mount.metric("config_invalid") == 0)
    assert changes == []


def test_a_shortage_of_descriptors_is_not_blamed_on_the_file(mount, caplog):
    mount.publish(b"one")
    mount.follow()
    with no_descriptors_left():
        mount.poll_until(lambda: caplog.text.count("Too many open files") >= 3)
    assert mount.metric("reload_failures_total") == 0


def test_a_missing_first_version_is_fatal(mount):
    with pytest.raises(ConfigError, match="config: No such file"):
        mount.follow()


def test_a_fallback_serves_until_the_file_is_mended(mount):
    mount.publish(b"bad")
    value = mount.follow(fallback=b"safe")
    assert (value.current, mount.metric("config_invalid")) == (b"safe", 1)
    mount.publish(b"good")
    mount.poll_until(lambda: value.current == b"good")
    assert mount.metric("config_invalid") == 0
