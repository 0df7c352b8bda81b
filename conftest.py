"""The example of `fetch_imdb` runs on a small generated archive, so that it downloads nothing."""

import io
import tarfile

import pytest

from sknumembed import datasets


@pytest.fixture(autouse=True)
def _generated_reviews(request):
    if request.node.name != "sknumembed.datasets.fetch_imdb":
        return
    folder, patch = map(request.getfixturevalue, ["tmp_path", "monkeypatch"])
    archive = folder / "aclImdb_v1.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        for number in range(100):
            label, word = [("neg", "terrible"), ("pos", "wonderful")][number % 2]
            text = f"Part {number // 2} is a {word} film".encode()
            member = tarfile.TarInfo(f"aclImdb/train/{label}/{number}_5.txt")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text))
    patch.setenv("SCIKIT_LEARN_DATA", str(folder))
    patch.setattr(datasets, "fetch_file", lambda *_: None)
