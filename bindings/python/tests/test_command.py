import re

import pytest

import qkernels
from qkernels._command import driver
from qkernels._command.main import main
from support import open_context


def test_info_names_the_version_and_the_cpus_kernels(capsys):
    assert main(["info"]) == 0
    output = capsys.readouterr().out
    assert output.startswith(f"qkernels {qkernels.__version__}\n")
    assert re.search(r"4 bits, m = 1 +\S+ direct int4", output)
    assert re.search(r"8 bits, m = 64 +\S+ blocked int8", output)


def test_info_describes_each_gpu_or_gives_the_librarys_reason(capsys, monkeypatch):
    count = driver.device_count() + 1
    monkeypatch.setattr(driver, "device_count", lambda: count)
    assert main(["info"]) == 0
    output = capsys.readouterr().out
    for device in (f"cuda:{index}" for index in range(count)):
        try:
            expected = f"{device}: {qkernels.Context(device).device_name}"
        except qkernels.Error as error:
            expected = f"{device} is not usable: {str(error).partition(': ')[2]}"
        assert expected in output


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
@pytest.mark.parametrize(
    ("options", "bound"),
    [("", 1e-3), ("--bits 8 --group-size -1 --dtype bfloat16", 5e-3), ("--group-size 100", 1e-3)],
)
def test_bench_times_a_right_product_of_any_shape(device, options, bound, capsys):
    open_context(device)
    assert main(f"bench --device {device} -m 5 33 -n 77 -k 301 {options}".split()) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[0] for row in rows] == ["5", "33"]
    for _m, microseconds, _bandwidth, _rate, error, *kernel in rows:
        assert float(microseconds) > 0
        assert 0 < float(error) < bound
        assert kernel


@pytest.mark.parametrize("option", ["-m 0", "-n x", "-k -3", "--bits 5", "--group-size 0"])
def test_a_bad_option_is_named(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", *option.split()])
    assert f"argument {option.split()[0]}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "words"), [("--device tpu", "device is 'tpu'"), ("-n 1000000000", "1000000000")]
)
def test_a_refusal_is_one_line(option, words, capsys):
    assert main(["bench", *option.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
