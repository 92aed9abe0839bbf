"""Sphinx configuration of the API reference, which documents every name in `granjax.__all__`."""

import re

import granjax

project, release = "granjax", granjax.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", f"granjax {release}", False

default_role = "literal"  # docstrings put code in single backticks
smartquotes = False  # quoted words are string values
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"  # the docstrings give shapes, which say more than `Array`
napoleon_use_param = False  # keeps `a, b: text` as one entry
# As a plain section, "Returns" does not take the text before a colon for a type.
napoleon_custom_sections = [("Attributes", "params_style"), "Returns"]


def skip_foreign_member(app, what, name, member, skip, options):
    """Omits scikit-learn's methods, which link to its manual, and named tuples' generated docs."""
    is_sklearn = (getattr(member, "__module__", None) or "").startswith("sklearn.")
    is_tuple_field = (member.__doc__ or "").startswith("Alias for field")
    return is_sklearn or is_tuple_field or None


def remove_flax_parameters(app, what, name, member, options, signature, return_annotation):
    """Removes the `parent` and `name` that Flax adds to every module's signature."""
    if signature and "parent=<flax" in signature:
        return re.sub(r", parent=<flax.*", ")", signature), return_annotation


def setup(app):
    app.connect("autodoc-skip-member", skip_foreign_member)
    app.connect("autodoc-process-signature", remove_flax_parameters)
