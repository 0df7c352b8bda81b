"""Redraw the gallery: run each code block of its page, and save the picture that follows it."""

import re
from pathlib import Path

from matplotlib import pyplot

FOLDER = Path(__file__).parent
TASK = re.compile(r"^```python\n(.*?)^```\n+!\[.*?\]\((.*?)\)", re.DOTALL | re.MULTILINE)

if __name__ == "__main__":
    pyplot.switch_backend("agg")
    pyplot.rcParams.update({"figure.figsize": (7, 4), "figure.constrained_layout.use": True})
    for code, picture in TASK.findall((FOLDER / "gallery.md").read_text()):
        exec(code, {})
        pyplot.savefig(FOLDER / picture, dpi=100)
        pyplot.close("all")
        print(picture)
