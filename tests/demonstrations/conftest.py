import pytest

from tf_action_dists.demonstrations import LocalDemonstrationProvider


@pytest.fixture
def load(tmp_path):
    def load(data, **options):
        (path := tmp_path / "a.demo").write_bytes(data)
        return LocalDemonstrationProvider(path, **options)

    return load
