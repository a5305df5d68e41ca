import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("trainer_properties")
os.environ.update(
    NO_ALBUMENTATIONS_UPDATE="1",  # Or importing it asks the network for its newest version.
    TF_CPP_MIN_LOG_LEVEL="3",
    JAX_PLATFORMS="cpu",
    RAY_USAGE_STATS_ENABLED="0",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="1",
)
for variable in ("RANK", "WORLD_SIZE", "SHARDFEED_CACHE_BYTES"):
    os.environ.pop(variable, None)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("SHARDFEED_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow
