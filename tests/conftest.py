import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")
pytest.register_assert_rewrite("lab", "machines")
collect_ignore = ["gpu"]  # `tests/run --gpu` names its files.


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("DSDOCTOR_CACHE_DIR", str(tmp_path / "dsdoctor-cache"))
    monkeypatch.setenv("DSDOCTOR_DATA_DIR", str(tmp_path / "dsdoctor-data"))


@pytest.fixture
def project(tmp_path):
    from jobs import Project

    return Project(tmp_path / "项目 1")
