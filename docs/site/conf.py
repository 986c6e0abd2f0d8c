"""Sphinx's settings for `make docs`.

The source folder is the repository itself, so that a relative link means the same on the site as in
a plain file. Sphinx's own markup stays out of the pages, and is added here as they are read.
"""

import re
import shutil
from importlib import metadata
from pathlib import Path

project = "daskml-cocoa"
release = metadata.version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**", "estimators/**"]
exclude_patterns = ["docs/site/templates"]
templates_path = [str(Path(__file__).with_name("templates"))]  # autosummary needs it absolute
myst_heading_anchors = 4
nitpicky = True  # a link to a name that has no page is dead too
nitpick_ignore_regex = [("py:class", ".*")]  # types in docstrings are prose

smartquotes_action = "D"  # dashes only, since most quotation marks in docstrings are code
html_theme = "furo"
html_title = f"{project} {release}"
html_copy_source = False
html_show_copyright = False

default_role = "literal"
autodoc_typehints = "none"
autosummary_ignore_module_all = False
autosummary_imported_members = True  # as all of a package's `__all__` are
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]  # keeps the underscore of `coef_`
napoleon_use_param = False
napoleon_use_rtype = False


def add_contents(app, docname, source):
    if docname == root_doc:
        contents = Path(app.confdir, "contents.txt").read_text(encoding="utf-8")
        source[0] += f"\n```{{eval-rst}}\n{contents}```\n"


def link_public_names(app, docname, source):
    """Link each name in the API page's tables to its reference, under the heading's module."""
    if docname != "docs/api":
        return
    parts = re.split(r"^(## `[\w.]+`)$", source[0], flags=re.MULTILINE)
    for at in range(1, len(parts), 2):
        link = rf"| {{py:obj}}`~{parts[at].split('`')[1]}.\1` |"
        parts[at + 1] = re.sub(r"^\| `(\w+)` \|", link, parts[at + 1], flags=re.MULTILINE)
    source[0] = "".join(parts)


def skip_inherited(app, what, name, member, skip, options):
    """Leave out what comes from scikit-learn or Python, whose docstrings link to their manuals."""
    module = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return True if what != "module" and not module.startswith("daskml_cocoa") else None


def add_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_contents)
    app.connect("source-read", link_public_names)
    app.connect("autodoc-skip-member", skip_inherited)
    app.connect("build-finished", add_index)
