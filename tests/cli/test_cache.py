"""The disk cache: whatever happens to it, results stay right."""

import os
import resource
import time

import pytest

CHECK = ("check", "--device=cpu", "ic8oc8_ih6kh3")
MANY = (*CHECK, *(f"ic{channels}oc8_iw9kw3" for channels in range(1, 7)))


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def compilations(convjit, *words, **options):
    return len(convjit.logged("compiled", *(words or CHECK), **options))


def test_second_run_compiles_nothing(convjit):
    assert compilations(convjit) == len(files(convjit.cache)) - 1 > 0  # One entry is the program.
    assert compilations(convjit) == 0
    assert all(path.stat().st_mode & 0o077 == 0 for path in convjit.cache.rglob("*"))


def test_empty_variable_turns_it_off_and_none_means_the_users_cache(convjit, tmp_path):
    home = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": None}
    convjit(*CHECK, env={**home, "CONVJIT_CACHE_DIR": ""})
    assert files(tmp_path) == []
    convjit(*CHECK, env={**home, "CONVJIT_CACHE_DIR": None})
    assert files(tmp_path) == files(tmp_path / "home/.cache/convjit") != []


def test_sixteen_processes_share_it_while_some_are_killed(convjit):
    processes = [convjit.start(*MANY, "--jobs=1") for _ in range(16)]
    for process in processes[::2]:
        # Each kill comes just as another file appears.
        seen = len(files(convjit.cache))
        while len(files(convjit.cache)) == seen and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    outputs = [process.communicate(timeout=300)[0] for process in processes]
    assert any(process.returncode < 0 for process in processes)
    assert all(out.endswith("7 passed, 0 failed\n") for out in outputs[1::2])
    assert compilations(convjit, *MANY) == 0


def test_builds_on_pocl_share_no_folder(convjit, tmp_path):
    # Where two share one at the same time, a few binaries in a hundred are broken.
    if "opencl:0" not in convjit("devices").stdout:
        pytest.skip("there is no OpenCL device")
    check = ("check", "--device=opencl", "ic1oc1_iw4kw1")
    only_pocls = {"CONVJIT_CACHE_DIR": "", "POCL_CACHE_DIR": str(tmp_path / "pocl")}
    count = compilations(convjit, *check, env=only_pocls) + compilations(convjit, *check, env=only_pocls)
    programs = list(tmp_path.rglob("program.bc"))
    if not programs:
        pytest.skip("the first OpenCL device is not PoCL's")
    assert len(programs) == count


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:20],
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
        lambda data: data.replace(b"\n", b"\r\n", 1),
    ],
)
def test_damaged_entry_is_a_miss_and_is_mended(convjit, damage):
    count = compilations(convjit)
    for path in files(convjit.cache):
        path.write_bytes(damage(path.read_bytes()))
    assert compilations(convjit) == count
    assert compilations(convjit) == 0


def test_entry_under_another_name_is_a_miss(convjit):
    count = compilations(convjit, *MANY)
    paths = files(convjit.cache)
    contents = [path.read_bytes() for path in paths]
    for path, other in zip(paths, contents[1:] + contents[:1], strict=True):
        path.write_bytes(other)
    assert compilations(convjit, *MANY) == count > 0


def test_another_size_of_a_cached_bucket_is_not_planned(convjit):
    """Planning would write the bucket's entry anew."""
    convjit("check", "--device=cpu", "mb1ic8oc8_iw300kw3")
    before = {path: path.stat().st_ino for path in files(convjit.cache)}
    convjit("check", "--device=cpu", "mb1ic8oc8_iw900kw3")
    assert {path: path.stat().st_ino for path in files(convjit.cache)} == before


def test_a_program_whose_kernels_were_evicted_is_a_miss(convjit):
    count = compilations(convjit)
    for path in files(convjit.cache):
        if b"\x7fELF" in path.read_bytes():
            path.unlink()
    assert compilations(convjit) == count > 0


def test_folder_that_others_can_write_is_not_trusted(convjit):
    count = compilations(convjit)
    [folder] = convjit.cache.iterdir()
    folder.chmod(0o777)
    assert compilations(convjit) == count


def test_folder_that_cannot_be_made(convjit):
    convjit.cache.write_text("a file stands in the way, even of root")
    assert convjit(*CHECK).stderr == ""


@pytest.mark.skipif(os.geteuid() == 0, reason="root writes into read-only folders")
def test_read_only_folder(convjit):
    convjit.cache.mkdir(mode=0o500)
    assert convjit(*CHECK).stderr == ""


def test_full_disk(convjit):
    # With SIGXFSZ ignored, as Python leaves it, writes fail half way as they do on a full disk.
    full = {
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        "restore_signals": False,
    }
    assert convjit(*CHECK, **full).stderr == ""
    assert files(convjit.cache) == []
