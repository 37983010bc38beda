"""The Python blocks of each page run, in order."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCKS = {
    page.name: "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.mark.parametrize("page", [name for name, code in BLOCKS.items() if code])
def test_page(page, capsys):
    exec(compile(BLOCKS[page], page, "exec"), {})
    printed = capsys.readouterr().out
    assert printed and "nan" not in printed
