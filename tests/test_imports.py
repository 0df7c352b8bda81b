"""What the source may import."""

import ast

from helpers import ROOT


def private_imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name
                parts = name.split(".")
                is_private = any(part[0] == "_" and not part.endswith("__") for part in parts)
                if is_private and parts[0] != "sknumembed":
                    yield name


def test_the_scan_finds_each_form_of_a_private_import():
    source = "import a._b, a.b\nfrom a import _c, __version__\ndef f():\n    from a._d import e"
    assert list(private_imports(source)) == ["a._b", "a._c", "a._d.e"]


def test_only_the_estimators_entry_and_the_storage_know_the_forecast():
    package = ROOT / "sknumembed"
    paths = [path for path in package.rglob("*.py") if "sknumembed._forecast" in path.read_text()]
    users = {
        path.relative_to(package).as_posix() for path in paths if path.parent.name != "_forecast"
    }
    assert users == {"_estimators/tables.py", "_storage/state.py"}


def test_no_private_module_of_another_library_is_imported():
    """It may be renamed in any release."""
    paths = [*(ROOT / "sknumembed").rglob("*.py"), *(ROOT / "examples").rglob("*.py")]
    assert paths
    assert [name for path in paths for name in private_imports(path.read_text())] == []
