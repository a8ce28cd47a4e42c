"""The README's examples run as they are printed, and the manual has every flag."""

import re
import runpy
from pathlib import Path

from jtvm.settings import Flags

README = Path(__file__).parents[1] / "README.md"


def test_the_readme_examples_run_and_learn(tmp_path, capsys):
    script = tmp_path / "readme.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)))
    runpy.run_path(str(script))
    loss, shape = capsys.readouterr().out.split()
    assert float(loss) < 0.1
    assert shape == "[8,30,30,32,]"


def test_the_table_of_flags_has_them_all():
    section = (README.parent / "docs/flags.md").read_text()
    first_cells = "".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(Flags.__annotations__)
