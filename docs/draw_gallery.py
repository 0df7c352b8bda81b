"""Redraw the pictures of some pages: run their code blocks, and save each picture that follows."""

import re
import sys
from pathlib import Path

from matplotlib import pyplot

FOLDER = Path(__file__).parent
BLOCK = re.compile(r"^```python\n(.*?)^```\n+(?:!\[.*?\]\((.*?)\))?", re.DOTALL | re.MULTILINE)

if __name__ == "__main__":
    pyplot.switch_backend("agg")
    pyplot.rcParams.update({"figure.figsize": (7, 4), "figure.constrained_layout.use": True})
    for page in sys.argv[1:] or ["gallery.md", "embeddings.md"]:
        namespace = {}
        for code, picture in BLOCK.findall((FOLDER / page).read_text()):
            exec(code, namespace)
            if picture:
                pyplot.savefig(FOLDER / picture, dpi=100)
                pyplot.close("all")
                print(picture)
