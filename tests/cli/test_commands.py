"""devices, check, bench, explain, emit and tune, end to end."""

import csv
import math
import re
import signal
import time

import pytest

LAYER = "mb2_ic16oc32_ih12kh3ph1"
CPU = "--device=cpu"
VERBOSE = {"CONVJIT_VERBOSE": "1"}


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def entries(path):
    return [line.split(" | ", 4) for line in path.read_text().splitlines()[2:]]


def planned(convjit, *words):
    [line] = convjit.logged("plan", "check", CPU, *words)
    return line.split(" --tiling=")[1]


def test_devices_and_help(convjit):
    listing = convjit("devices").stdout
    assert re.search(r"^cpu +\S", listing, re.MULTILINE)
    assert listing.count("(default)") == 1
    assert "--attr-post-ops" in convjit("check", "--help").stdout
    assert re.fullmatch(r"convjit \d+\.\d+\.\d+\n", convjit("--version").stdout)


@pytest.mark.parametrize("options", [["--jobs=1"], ["--jobs=5"], ["--in-process"]])
def test_check_shows_cases_in_order(convjit, options):
    result = convjit("check", CPU, *options, "--dir=fwd,bwd_d,bwd_w", LAYER, 'ic3oc5_iw9kw2_n"small"')
    lines = result.stdout.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("ok")] == 2 * [
        f"--dir={name}" for name in ("FWD_D", "BWD_D", "BWD_W")
    ]
    assert lines[-2].endswith("# small")
    assert lines[-1] == "6 passed, 0 failed"
    assert result.stderr == ""


def test_check_on_the_simulator(convjit):
    out = convjit("check", "--device=sim", "--dt=bf16", "mb1_ic16oc16_ih4kh3ph1").stdout
    assert "target sm_90a" in out
    assert out.endswith("1 passed, 0 failed\n")


def test_check_says_when_it_samples(convjit):
    assert "(sampled " in convjit("check", CPU, "--full-check-gflop=0", "mb4_ic8oc64_ih64kh3").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "a command is needed"),
        (["chek"], "did you mean 'check'"),
        (["check"], "no problem"),
        (["check", "ic8oc8ih8"], "kh"),
        (["check", "--devise=cpu", LAYER], "did you mean '--device'"),
        (["check", "--device=cudaa", LAYER], "did you mean 'cuda'"),
        (["check", "--device=gpu", LAYER], "did you mean 'cuda'"),
        (["emit", "--target=sm90a", LAYER], "did you mean 'sm_90a'"),
        (["--verison"], "did you mean '--version'"),
        (["run", "--scr=x.npy", "--wei=w.npy", "--out=y.npy"], "did you mean '--src'"),
        (["check", "--csv=out.csv", LAYER], "belongs to the command bench"),
        (["check", "\u2013dt=f16", LAYER], "typographic dash"),
        (["check", "--stag=channel_last", LAYER], "did you mean 'channels_last'"),
        (["emit", "--target=avx2", "--tiling=blocks=n/unrol=w4", LAYER], "did you mean 'unroll'"),
        (["check", "--device=", LAYER], "--device= needs a value"),
        (["check", "--jobs=0", LAYER], "--jobs is '0'"),
        (["check", "--workspace-limit=lots", LAYER], "--workspace-limit is 'lots'"),
        (["check", "--batch=none.txt"], "none.txt"),
        (["check", "--table=none.txt", LAYER], "none.txt"),
        (["emit", "--target=sm_1", LAYER], "sm_90a"),
        (["emit", "--stage=sauce", LAYER], "--stage"),
        (["explain", "--tiling=nonsense", LAYER], "nonsense"),
        (["bench", "--device=sim", LAYER], "real"),
        (["bench", "--csv=none/out.csv", LAYER], "cannot write"),
        (["tune", LAYER], "--table is required"),
        (["tune", "--table=none/table.txt", LAYER], "cannot write"),
    ],
)
def test_bad_input_is_code_2(convjit, words, message):
    assert message in convjit(*words, code=2).stderr


def test_options_stand_anywhere_and_take_the_usual_spellings(convjit):
    plain = convjit(
        "emit", "--target=sm_80", "--exact-sizes", "--dir=bwd_d", "--dt=f16", "--stag=nhwc", LAYER
    )
    usual = [
        "--Target",
        "SM_80",
        "emit",
        "--dir=bwd_data",
        "--dt=float16",
        "--stag=NHWC",
        LAYER,
        "--exact_sizes",
    ]
    assert convjit(*usual).stdout == plain.stdout


def test_missing_compiler_is_code_3(convjit):
    result = convjit("check", CPU, LAYER, env={"CONVJIT_LLVM": "/none/libLLVM.so"}, code=3)
    assert "/none/libLLVM.so" in result.stdout + result.stderr


def test_missing_gpu_is_code_3(convjit):
    result = convjit("check", "--device=cuda", LAYER, env={"CUDA_VISIBLE_DEVICES": "-1"}, code=3)
    assert re.search("libcuda|GPU|CUDA", result.stderr)


def test_verbose_log_replays_and_a_failed_case_stops_no_other(convjit, tmp_path):
    log = convjit("check", CPU, "--attr-post-ops=relu", LAYER, env=VERBOSE).stderr
    (tmp_path / "log.txt").write_text("convjit: plan ic1oc1iw4kw1 --tiling=nonsense\n" + log)
    result = convjit("check", CPU, "--batch=log.txt", env=VERBOSE, code=2)
    assert result.stdout.endswith("1 passed, 1 failed\n")
    assert re.findall("convjit: plan .*", result.stderr) == re.findall("convjit: plan .*", log)


def test_log_of_another_device_replays_without_its_tilings(convjit, tmp_path):
    log = convjit("check", "--device=sim", "--dt=bf16", "mb1_ic64oc64_ih4kh1", env=VERBOSE).stderr
    (tmp_path / "log.txt").write_text(log + "onednn_verbose,v1,primitive,exec,cpu,convolution,ji")
    result = convjit("check", CPU, "--batch=log.txt")
    assert result.stdout.endswith("1 passed, 0 failed, 1 skipped\n")
    assert "the log's tiling is not used" in result.stderr
    assert "the log line is cut short" in result.stderr


def test_bench_writes_csv_with_names_as_text(convjit, tmp_path):
    names = {"=1+1": "'=1+1", " @a": "' @a", "1.10": "'1.10", "e1": "e1", 'a, "b" 層': 'a, "b" 層'}
    (tmp_path / "out.csv").write_text("earlier")
    layers = [f'{LAYER}_n"{name}*3"' for name in names]
    out = convjit("bench", CPU, "--csv=out.csv", "--dir=fwd,bwd_w", "--stag=nchw", *layers).stdout
    assert out.endswith("10 passed, 0 failed\n")
    table = rows(tmp_path / "out.csv")
    assert [(r["name"], r["dir"]) for r in table] == [
        (name, direction) for name in names.values() for direction in ("fwd", "bwd_w")
    ]
    for row in table:
        assert (row["mb"], row["layout"], row["count"], row["status"]) == ("2", "nchw", "3", "ok")
        flops = 2 * 2 * 12 * 12 * 16 * 32 * 9
        assert math.isclose(float(row["tflops"]), flops / float(row["us"]) / 1e6, rel_tol=0.01, abs_tol=1e-3)
        assert row["tiling"]


@pytest.mark.parametrize("option", ["--device=sim", "--tiling=nonsense"])
def test_bench_without_a_result_keeps_the_old_csv(convjit, tmp_path, option):
    (tmp_path / "out.csv").write_text("earlier")
    convjit("bench", CPU, option, "--csv=out.csv", LAYER, code=2)
    assert [path.read_text() for path in tmp_path.glob("out.csv*")] == ["earlier"]


def test_explain_needs_no_hardware(convjit):
    out = convjit("explain", "--target=sm_90a", "--dt=bf16", LAYER).stdout
    assert out.startswith("--dir=FWD_B --dt=bf16 mb2")
    assert "chosen by the model" in out
    assert re.search(r"predicted [\d.]+ us, floor [\d.]+ us", out)


@pytest.mark.parametrize(
    ("options", "comment", "mark"),
    [
        (["--target=sm_90a"], "//", ".entry"),
        (["--target=neon"], ";", "define "),
        (["--target=avx2", "--stage=ir"], "//", "store "),
        (["--target=avx2", "--stage=passes"], "//", "// after hoist_and_share"),
    ],
)
def test_emit_starts_with_a_line_that_repeats_it(convjit, options, comment, mark):
    out = convjit("emit", *options, "--dt=bf16", f'{LAYER}_n"secret"').stdout
    first = out.splitlines()[0]
    assert first.startswith(f"{comment} {options[0]} ")
    assert mark in out
    assert "secret" not in out
    problem, tiling = first.removeprefix(comment).split(" --tiling=")
    assert convjit("emit", *options[1:], f"--tiling={tiling}", *problem.split()).stdout == out


def test_emit_into_a_folder(convjit, tmp_path):
    out = convjit("emit", "--target=sm_90a", "--out=new/ptx", "--dt=bf16,f16", f"{LAYER}n../a\nb").stdout
    files = [tmp_path / line.split()[0] for line in out.splitlines()]
    assert sorted(files) == sorted(tmp_path.rglob("*.ptx"))
    assert len(files) >= 2
    assert all(file.read_text().count(".entry") == 1 for file in files)


def test_tune_keeps_the_fastest_and_creation_uses_it(convjit, tmp_path):
    convjit("tune", CPU, "--table=table.txt", "--log=log.csv", "--candidates=6", LAYER, "--dir=bwd_w", LAYER)
    timed = [row for row in rows(tmp_path / "log.csv") if row["status"] in ("ok", "slow")]
    forward = {row["tiling"]: float(row["us"]) for row in timed if row["dir"] == "fwd"}
    assert len(forward) == 6
    assert len(timed) == 12
    [tiling] = [entry[4] for entry in entries(tmp_path / "table.txt") if "FWD" in entry[2]]
    assert forward[tiling] == min(forward.values())
    assert planned(convjit, "--table=table.txt", LAYER) == tiling


def test_precedence_nearest_batch_and_stale_entries(convjit, tmp_path):
    convjit("tune", CPU, "--table=table.txt", "--log=log.csv", "--candidates=3", LAYER)
    [[chip, target, problem, _, _]] = entries(tmp_path / "table.txt")
    model = planned(convjit, LAYER)
    tried = [row["tiling"] for row in rows(tmp_path / "log.csv") if row["status"] in ("ok", "slow")]
    near, far = [tiling for tiling in tried if tiling != model][:2]

    def table(*items, chip=chip):
        lines = [
            f"{chip} | {target} | {problem.replace('mb2', f'mb{mb}')} | 1 | {text}" for mb, text in items
        ]
        (tmp_path / "mine.txt").write_text("\n".join(["convjit-table 1", *lines]))
        return "--table=mine.txt"

    assert planned(convjit, table((3, near), (64, far)), LAYER) == near
    assert planned(convjit, table((3, near)), f"--tiling={far}", LAYER) == far
    assert planned(convjit, table((2, near), chip="another chip"), LAYER) == model
    assert planned(convjit, table((2, "stale"), (64, far)), LAYER) == far
    assert len(convjit.logged("skipped", "check", CPU, table((2, "stale")), LAYER)) == 1

    convjit("tune", CPU, table((2, "stale")), "--candidates=1", LAYER)
    assert [entry[4] for entry in entries(tmp_path / "mine.txt")] == [model]


def test_tables_merge_without_a_device(convjit, tmp_path):
    for name, us in (("a", 5), ("b", 3)):
        lines = [
            "convjit-table 1",
            f"x | avx2 | {LAYER} | {us} | {name}",
            f"{name} | avx2 | {LAYER} | 1 | own",
        ]
        (tmp_path / name).write_text("\n".join(lines))
    convjit("tune", "--table=all.txt", "--merge=a", "--merge=b")
    assert [(e[0], e[4]) for e in entries(tmp_path / "all.txt")] == [("a", "own"), ("b", "own"), ("x", "b")]


def test_tune_never_overwrites_a_file_that_is_no_table(convjit, tmp_path):
    (tmp_path / "notes.txt").write_text("my notes")
    assert "notes.txt:1" in convjit("tune", CPU, "--table=notes.txt", LAYER, code=2).stderr
    assert (tmp_path / "notes.txt").read_text() == "my notes"


def test_spent_budget_still_gives_each_problem_one_trial(convjit, tmp_path):
    out = convjit("tune", CPU, "--table=table.txt", "--seconds=0", "--mb=1,2,3", LAYER).stdout
    assert out.splitlines()[-1].startswith("3 trials")
    assert len(entries(tmp_path / "table.txt")) == 3


def test_interrupted_tuning_keeps_its_gains(convjit, tmp_path):
    batches = ",".join(map(str, range(1, 200)))
    (tmp_path / "log.csv").write_text("earlier")
    # A shell's background job inherits an ignored SIGINT.
    process = convjit.start(
        "tune",
        CPU,
        "--table=table.txt",
        "--log=log.csv",
        f"--mb={batches}",
        LAYER,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (tmp_path / "table.txt").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)  # the pipes close only when the child process has gone too
    assert process.returncode == -signal.SIGINT
    assert entries(tmp_path / "table.txt")
    assert (tmp_path / "log.csv").read_text() == "earlier"
    [partial] = tmp_path.glob("log.csv.*.tmp")
    assert rows(partial)
    convjit("check", CPU, "--table=table.txt", LAYER)
