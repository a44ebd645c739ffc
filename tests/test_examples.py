import runpy
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def test_heat_inversion_recovers_the_field(capsys):
    main = runpy.run_path(str(EXAMPLES / "heat_inversion.py"))["main"]
    losses, errors = main(size=24, steps=4, iterations=80)
    assert losses[-1] < losses[0] / 20
    assert errors[-1] < errors[0] / 3
    assert "recovered field" in capsys.readouterr().out
