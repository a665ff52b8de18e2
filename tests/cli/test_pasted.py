"""Lines from bug reports, as arguments and in files."""

import shlex

import pytest

LINES = [
    "./benchdnn --conv --engine=cpu --mode=P -v5 --allow-enum-tags-only=0 --dir=FWD_I mb1_ic8oc8_ih6kh3",
    "$ ./tests/benchdnn/benchdnn --conv --cfg=u8s8u8 --attr-post-ops='sum;relu' mb1_ic8oc8_ih6kh3",
    "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 -n 2 -c 8 -H 9 -W 9 -k 8 -y 3 -x 3"
    " -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 --in_layout NHWC -m conv -g 1 -F 1 -t 1",
]


@pytest.mark.parametrize("line", LINES, ids=["benchdnn", "old", "miopen"])
def test_a_command_runs_as_words_as_one_word_and_from_a_file(convjit, tmp_path, line):
    (tmp_path / "line.txt").write_text(line)
    forms = (shlex.split(line), [line], ["--batch=line.txt"])
    (output,) = {convjit("check", *words, "--device=cpu").stdout for words in forms}
    assert output.endswith("1 passed, 0 failed\n")


def test_skipped_cases_are_counted_in_the_last_line(convjit):
    result = convjit("check", "--device=cpu", "--dir=fwd,bwd_d,bwd_w", "--attr-post-ops=relu", "ic2oc2iw4kw3")
    assert result.stdout.endswith("1 passed, 0 failed, 2 skipped\n")
    assert "only the forward direction takes post-ops" in result.stderr
