"""Build the manual with ``sphinx-build -W docs docs/_build``."""

from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

import sk_isrank

project = "sk-isrank"
author = "The sk-isrank developers"
release = sk_isrank.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_copybutton",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates", "tutorials"]
templates_path = ["_templates"]
default_role = "literal"

html_theme = "furo"
html_title = project
html_show_copyright = False
copybutton_exclude = ".gp, .go"  # Prompts and output.

autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "tutorials",
    "gallery_dirs": "gallery",
    "filename_pattern": r"\.py$",
    "within_subsection_order": "ExampleTitleSortKey",
    "capture_repr": (),
    "download_all_examples": False,
    "write_computation_times": False,
    "show_signature": False,
}


def _unlink_metrics(app: Sphinx, doctree: nodes.document) -> None:
    # Docutils takes a name such as NDCG@20 for an email address.
    for link in list(doctree.findall(nodes.reference)):
        if link.get("refuri", "").startswith("mailto:"):
            link.parent.replace(link, nodes.Text(link.astext()))


class _Results(SphinxDirective):
    """Show a benchmark's file as a table, above the commit that its first line names."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        relative, path = self.env.relfn2path(self.arguments[0])
        self.env.note_dependency(relative)
        commit, *rows = Path(path).read_text(encoding="utf-8").splitlines()
        table = [".. csv-table::", "   :header-rows: 1", "", *(f"   {row}" for row in rows)]
        return self.parse_text_to_nodes("\n".join([*table, "", f"*Measured at{commit[1:]}.*"]))


def setup(app: Sphinx) -> None:
    app.add_directive("results", _Results)
    app.connect("doctree-read", _unlink_metrics)
