import gc
import os
import threading
import traceback

import pytest
from hypothesis import HealthCheck, settings

from shardfeed._base.threads import top_frames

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


collecting_threads = set()


def note_collection(phase, info):
    note = collecting_threads.add if phase == "start" else collecting_threads.discard
    note(threading.get_ident())


gc.callbacks.append(note_collection)


@pytest.fixture(autouse=True)
def show_a_stalled_collector(request):
    """While one thread waits inside a finaliser, `gc.collect()` does nothing. A test that fails shows that thread."""
    for thread in list(collecting_threads):
        frame = top_frames().get(thread)
        stack = "".join(traceback.format_stack(frame)) if frame else "Its thread has no Python frame."
        request.node.add_report_section("setup", "garbage collection under way", stack)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("SHARDFEED_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow
