import json

from jtvm.cli import gpu_checks
from jtvm.cli.main import main


def test_each_gpu_is_described_and_checked(gpu, capsys):
    assert main(["doctor", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["NCCL"]["detail"].startswith("2.")
    assert "sm_" in found["cuda:0"]["detail"]
    assert [found[f"cuda:0 {name}"]["status"] for name in gpu_checks.CHECKS] == ["ok"] * 3


def test_a_wrong_result_fails_the_command(gpu, capsys, monkeypatch):
    result, expected = gpu_checks.CHECKS["kernel"]()
    monkeypatch.setattr(gpu_checks, "CHECKS", {"kernel": lambda: (result, expected * 1.001)})
    assert main(["doctor"]) == 1
    output, errors = capsys.readouterr()
    assert "failed: the result is wrong" in output
    assert "cuda:0 kernel" in errors
