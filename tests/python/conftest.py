"""These tests run against the installed package, on the CPU and, where there is one, on a GPU."""

import contextlib
import os
import subprocess
import sys

# On a busy machine, OpenMP's spinning threads make each tiny convolution take milliseconds.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import hypothesis
import pytest
import torch
from convjit import _native

hypothesis.settings.register_profile(
    "convjit",
    max_examples=int(os.environ.get("CONVJIT_EXAMPLES", 60)),
    deadline=None,  # a new problem compiles
    derandomize="CONVJIT_EXAMPLES" not in os.environ,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("convjit")
hypothesis.configuration.set_hypothesis_home_dir(
    os.path.join(os.path.dirname(__file__), "../../build/hypothesis")
)

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)], scope="session")
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def exact_and_seeded():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture(scope="session")
def served():
    """`with served() as calls:` leaves in `calls` the forward and backward calls that convjit ran."""

    @contextlib.contextmanager
    def count():
        before, calls = _native.served(), []
        yield calls
        calls += [now - then for now, then in zip(_native.served(), before, strict=True)]

    return count


@pytest.fixture
def compile_():
    """With the back end."""
    torch._dynamo.reset()
    return lambda model, **options: torch.compile(model, backend="convjit", **options)


@pytest.fixture
def mesh():
    """One rank, with collectives that do nothing."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    yield init_device_mesh("cpu", (1,))
    torch.distributed.destroy_process_group()


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process, with a cache of its own and the log on."""

    def run(script, *arguments):
        (tmp_path / "script.py").write_text(script)
        environment = {**os.environ, "CONVJIT_CACHE_DIR": str(tmp_path / "cache"), "CONVJIT_VERBOSE": "1"}
        command = [sys.executable, "script.py", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run
