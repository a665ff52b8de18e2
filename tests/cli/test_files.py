"""No command loses what a file held, or what another process wrote to it."""

import fcntl
import subprocess
import time

import numpy as np
import pytest
from conftest import PROGRAM

LAYER = "mb1ic4oc4_ih8kh3"
CPU = "--device=cpu"
TUNE = ["tune", CPU, "--jobs=1", "--candidates=2"]


def entry(chip, us=1, tiling="t"):
    return f"{chip} | avx2 | --dir=FWD_D --dt=f32 mb1_ic4oc4_ih8oh6kh3ph0 | {us:.2f} | {tiling}\n"


def table(*lines):
    return "convjit-table 1\n# chip | target | problem | microseconds | tiling\n" + "".join(lines)


def finish(processes):
    for process in processes:
        out, err = process.communicate(timeout=300)
        assert process.returncode == 0, out + err


def test_two_tuners_keep_each_others_entries(convjit, tmp_path):
    (tmp_path / "link.txt").symlink_to("table.txt")
    finish(
        [
            convjit.start(
                *TUNE, f"--table={name}", f"mb1ic{channels}oc8_ih8kh3", f"mb1ic{channels}oc24_ih8kh3"
            )
            for name, channels in (("table.txt", 8), ("link.txt", 16))
        ]
    )
    assert (tmp_path / "table.txt").read_text().count(" | --") == 4
    assert (tmp_path / "link.txt").is_symlink()


def test_merges_at_once_keep_every_entry_and_leave_no_other_file(convjit, tmp_path):
    chips = [f"chip{i}" for i in range(8)]
    for chip in chips:
        (tmp_path / chip).write_text(table(entry(chip)))
    finish([convjit.start("tune", "--table=all", f"--merge={chip}") for chip in chips])
    assert (tmp_path / "all").read_text() == table(*map(entry, chips))
    assert {file.name for file in tmp_path.iterdir()} == {"all", *chips}


def test_a_tuner_waits_for_its_turn_and_keeps_what_was_written_meanwhile(convjit, tmp_path):
    (tmp_path / "other").write_text(table(entry("other")))
    with open(tmp_path / "all.convjit-lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = convjit.start("tune", "--table=all", "--merge=other")
        time.sleep(0.3)
        assert process.poll() is None
        (tmp_path / "all").write_text(table("# late\n", entry("late")))
    finish([process])
    assert (tmp_path / "all").read_text() == table("# late\n", entry("late"), entry("other"))


def test_a_table_keeps_its_comments_where_they_stand(convjit, tmp_path):
    text = table("# measured with the fans at full speed\n", entry("z"), "\n# ---\n", entry("a"), "# ---\n")
    (tmp_path / "table.txt").write_text(text)
    for _ in range(2):
        convjit(*TUNE, "--table=table.txt", LAYER)
        saved = (tmp_path / "table.txt").read_text()
        assert saved.startswith(text)
        assert saved.count("\n") == text.count("\n") + 1


def test_merging_brings_comments_along_once(convjit, tmp_path):
    (tmp_path / "all").write_text(table("# mine\n", entry("a", 5)))
    (tmp_path / "other").write_text("# theirs\n" + table(entry("b"), entry("a", 3, "faster")))
    for _ in range(2):
        convjit("tune", "--table=all", "--merge=other", "--merge=all")
        assert (tmp_path / "all").read_text() == table(
            "# mine\n", entry("a", 3, "faster"), "# theirs\n", entry("b")
        )


RUN = ["run", CPU, "--src=x.npy", "--wei=w.npy"]


@pytest.mark.parametrize(
    "words",
    [
        ["bench", CPU, "--batch=layers", "--csv=layers"],
        ["bench", CPU, "--batch=outer", "--csv=code/../layers"],
        ["bench", CPU, "--batch=layers", "--csv=symbolic"],
        ["bench", CPU, "--batch=hard", "--csv=layers"],
        ["bench", CPU, "--table=table", "--csv=table", LAYER],
        [*TUNE, "--table=table", "--log=table", LAYER],
        [*TUNE, "--table=new", "--log=./new", LAYER],
        [*TUNE, "--table=new", "--log=dangling", LAYER],
        [*TUNE, "--table=new", "--batch=outer", "--log=layers"],
        [*TUNE, "--table=empty", "--batch=empty", LAYER],
        [*TUNE, "--table=new", "--merge=table", "--log=table"],
        ["emit", "--target=sm_80", "--batch=code/0000_0.ptx", "--out=code"],
        [*RUN, "--out=x.npy"],
        [*RUN, "--out=w.npy"],
        [*RUN, "--bias=b.npy", "--out=b.npy"],
        [*RUN, "--table=table", "--out=table"],
    ],
    ids=" ".join,
)
def test_an_output_may_be_no_other_file_of_its_command(convjit, tmp_path, words):
    (tmp_path / "code").mkdir()
    texts = {
        "layers": LAYER,
        "outer": "--batch=layers",
        "empty": "",
        "table": table(),
        "code/0000_0.ptx": LAYER,
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    for name, shape in (("x", (1, 1, 4)), ("w", (1, 1, 2)), ("b", 1)):
        np.save(tmp_path / name, np.ones(shape, "f4"))
    (tmp_path / "symbolic").symlink_to("layers")
    (tmp_path / "dangling").symlink_to("new")
    (tmp_path / "hard").hardlink_to(tmp_path / "layers")

    def contents():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    before = contents()
    assert "would overwrite" in convjit(*words, code=2).stderr
    assert contents() == before


def test_an_output_may_not_replace_the_file_of_the_standard_output(tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    with open(tmp_path / "log", "a") as log:
        words = [PROGRAM, "bench", CPU, f"--csv={tmp_path}/log", LAYER]
        result = subprocess.run(words, stdout=log, stderr=subprocess.PIPE, text=True, check=False)
    assert result.returncode == 2
    assert "standard output" in result.stderr
    assert (tmp_path / "log").read_text() == "earlier\n"


def test_devices_and_earlier_results_may_be_written_again(convjit, tmp_path):
    convjit(*TUNE, "--table=/dev/null", "--log=/dev/null", LAYER)
    (tmp_path / "layers").write_text(LAYER)
    for _ in range(2):
        assert "0000_0.ptx" in convjit("emit", "--target=sm_80", "--batch=layers", "--out=.").stdout
