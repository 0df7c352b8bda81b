"""Run the README's example, and two small fits, with the copy of sknumembed in the given folder."""

import re
import sys
from pathlib import Path

import sknumembed

package = Path(sknumembed.__file__).parent
assert package.parent.samefile(sys.argv[1]), package
assert (package / "py.typed").exists()
for kind, X in [
    (sknumembed.NumericEmbedClassifier, [[0.0, "a"], [1.0, "b"]]),
    (sknumembed.TokenSequenceClassifier, ["a dull film", "a fine film"]),
]:
    assert kind(random_state=0).fit(X, [0, 1]).predict(X).tolist() == [0, 1]
readme = (Path(__file__).parents[1] / "README.md").read_text()
(example,) = re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)
exec(re.sub(r"(?m)^(.*)  # -> (.*)$", r"assert (\1) == \2", example), {})
print(f"fitted and predicted with {package}")
