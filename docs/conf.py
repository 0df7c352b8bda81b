"""Sphinx settings. The API reference is written here, from each public module's `__all__`."""

import importlib
import inspect
import re
import shutil
from pathlib import Path

import sknumembed

project = "sknumembed"
release = sknumembed.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "py:obj"
autodoc_typehints = "none"
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

MODULES = ["", ".plot", ".layers", ".encoding", ".datasets"]
ENCODER_METHODS = ["transform", "to_dict", "from_dict"]  # the others serve `fit`


def _methods(kind):
    """List the methods that are meant for users."""
    if kind.__module__.startswith("sknumembed.encoding"):
        return ENCODER_METHODS
    names = [
        name
        for name, method in inspect.getmembers(kind, inspect.isroutine)
        if name == "score"
        or (name[0] != "_" and method.__module__.startswith(project) and method.__doc__)
    ]
    if kind.__module__.startswith("sknumembed.layers"):
        return [name for name in names if name == "forward" or f"`{name}`" in kind.__doc__]
    return names


def _entry(module, name):
    item = getattr(module, name)
    lines = [name, "=" * len(name), "", f".. currentmodule:: {module.__name__}", ""]
    if not inspect.isclass(item):
        return [*lines, f".. autofunction:: {name}"]
    return [
        *lines,
        f".. autoclass:: {name}",
        "",
        *(f"   .. automethod:: {m}" for m in _methods(item)),
    ]


def _write_reference(app):
    folder = Path(app.srcdir, "api")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    index = ["API reference", "=============", ""]
    index += ["Attributes not listed here, and the inner structure of ``module_``, may change.", ""]
    for suffix in MODULES:
        module = importlib.import_module(project + suffix)
        title = module.__name__
        names = [name for name in module.__all__ if callable(getattr(module, name))]
        index += [title, "-" * len(title), "", f".. automodule:: {title}", ""]
        index += [".. autosummary::", "   :nosignatures:", "   :toctree:", ""]
        index += [*(f"   {name}" for name in names), ""]
        for name in names:
            (folder / f"{title}.{name}.rst").write_text("\n".join(_entry(module, name)) + "\n")
    (folder / "index.rst").write_text("\n".join(index))


def _leave_as_text(app, env, node, text):
    """Inherited docstrings point into scikit-learn's manual, which this site does not hold."""
    is_inherited = node.get("refdoc", "").startswith("api/") and node["refdomain"] == "std"
    return text if is_inherited else None


def _offer_as_downloads(app, docname, source):
    """Markdown files outside this folder are no pages of the site."""
    source[0] = re.sub(r"\]\((\.\./[\w/]+\.md)\)", r"](path:\1)", source[0])


def _offer_from_readme(app, path, docname, source):
    source[0] = re.sub(r"\]\((?!docs/)([\w/]+\.md)\)", r"](path:../\1)", source[0])


def setup(app):
    """Hook into the build."""
    app.connect("builder-inited", _write_reference)
    app.connect("source-read", _offer_as_downloads)
    app.connect("include-read", _offer_from_readme)
    app.connect("missing-reference", _leave_as_text)
