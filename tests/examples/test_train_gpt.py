import codecs
import os
import re
import sys
from unittest import mock

import pytest

import autograd_gpu.distributed as dist
from support.ranks import run_ranks

train_gpt = pytest.importorskip("train_gpt")

TEXT = "Thé quick brown fox\njumps over the lazy dog. 🦊\n" * 12
TINY = [
    "--steps=30",
    "--batch=4",
    "--context=8",
    "--layers=1",
    "--heads=2",
    "--width=16",
    "--sample=12",
    "--lr=0.02",
]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(data, *options):
        monkeypatch.chdir(tmp_path)
        if data is not None:
            (tmp_path / "my book.txt").write_bytes(data)
        monkeypatch.setattr(
            sys,
            "argv",
            [
                "train_gpt.py",
                *["my book.txt"] * (data is not None),
                "--device=cpu",
                *TINY,
                *options,
            ],
        )
        with mock.patch.dict(os.environ):
            train_gpt.main()
        return capsys.readouterr().out

    return run


def validation_losses(printed):
    return [float(each) for each in re.search(r"loss: (\S+) before, (\S+) after", printed).groups()]


def test_validation_loss_falls_and_the_plot_is_written(run, device, tmp_path):
    before, after = validation_losses(run(TEXT.encode(), f"--device={device}", "--nvtx"))
    assert after < 0.85 * before
    assert (tmp_path / "out/loss.png").read_bytes().startswith(b"\x89PNG")


def test_the_default_text_is_pythons_documentation(run):
    printed = run(None, "--plot=loss.svg")
    assert int(printed.split()[0].replace(",", "")) > 100_000
    before, after = validation_losses(printed)
    assert after < before


def test_encodings_and_line_ends_give_the_same_result(run):
    crlf = TEXT.replace("\n", "\r\n")
    forms = [
        TEXT.encode("utf-8-sig"),
        crlf.encode(),
        crlf.encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        TEXT.replace("é", "e\N{COMBINING ACUTE ACCENT}").encode(),
    ]
    expected = run(TEXT.encode(), "--steps=2", "--plot=loss.svg")
    assert [run(form, "--steps=2", "--plot=loss.svg") for form in forms] == [expected] * len(forms)


def test_a_tilde_that_the_shell_left_is_the_home_folder(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "book.txt").write_text(TEXT, "utf-8")
    assert run(None, "~/book.txt", "--steps=1").startswith(f"{len(TEXT)} characters")


@pytest.mark.parametrize(
    ("data", "option", "phrase"),
    [
        (b"", "--seed=0", "is empty"),
        (codecs.BOM_UTF8, "--seed=0", "is empty"),
        (b"short", "--seed=0", "too short: 5 characters"),
        (b"\x89PNG\r\n\x1a\n" * 99, "--seed=0", "it is binary"),
        (b"ustar\0\0\0" * 99, "--seed=0", "NUL bytes"),
        ("café ".encode("cp1252") * 99, "--seed=0", "at byte 3"),
        (None, "missing.txt", "cannot read missing.txt"),
        (None, "--device=tpu", "Invalid device string"),
        (None, "--device=cuda:99", "invalid device ordinal"),
        (None, "--heads=3", "multiple of --heads"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(run, data, option, phrase):
    with pytest.raises(SystemExit, match=phrase) as caught:
        run(data, option)
    assert "\n" not in caught.value.code


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.two_gpus)])
def test_two_ranks_match_one_with_twice_the_batch_and_only_one_speaks(run, device, tmp_path):
    if device == "cuda" and not dist.is_nccl_available():
        pytest.skip("needs NCCL")
    options = [*TINY, "--steps=8", f"--device={device}", "--plot=together.svg"]
    options += ["--eager"] * (device == "cuda")  # each rank would compile the same kernels
    alone = run(TEXT.encode(), *options, "--batch=8", "--eager", "--plot=alone.svg")
    done = run_ranks(
        2, train_gpt.__file__, "my book.txt", *options, gpu=device == "cuda", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    assert validation_losses(done.stdout) == pytest.approx(validation_losses(alone), abs=2e-4)
    assert done.stdout.count("parameters") == done.stdout.count("loss plot") == 1
    assert done.stderr.count("training on") >= 1 and "cuda:1" not in done.stderr
    assert (tmp_path / "together.svg").exists()


def test_ranks_refuse_bad_input_in_one_line(tmp_path):
    done = run_ranks(2, train_gpt.__file__, "missing.txt", cwd=tmp_path)
    assert done.returncode != 0
    assert done.stderr == "error: cannot read missing.txt: No such file or directory\n"
