import pytest


@pytest.fixture(scope="session", autouse=True)
def _data_folder(tmp_path_factory):
    """Builds and runs leave records, which must not reach the real home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REFRACTAL_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield
