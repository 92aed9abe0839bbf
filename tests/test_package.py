import ast
import subprocess
import sys
from pathlib import Path

import granjax

CORE = ["features", "classifier", "pooling", "nn", "discretization", "evaluation"]
PLUMBING = ["_utils", "distributed"]
LEVELS = {"data": 1, "estimators": 2, "serialization": 3, "report": 3, "cli": 4}
LEVELS |= {"__main__": 5, "__init__": 5}


def test_the_core_loads_no_table_library_and_defines_no_flag():
    script = (
        "import sys, granjax as g; assert 'jax' not in sys.modules;"
        "g.fit_pooled, g.predict_pooled;"
        "g.fit_elm, g.train_network, g.build_hierarchy, g.caim_cuts, g.fit_cmantec, g.lrap;"
        "assert not {'sklearn', 'pandas', 'matplotlib'} & set(sys.modules);"
        "from absl import flags;"
        "assert not [m for m in flags.FLAGS.flags_by_module_dict() if 'granjax' in m]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_imports_point_one_way():
    root = Path(granjax.__file__).parent
    for path in root.rglob("*.py"):
        home = path.relative_to(root).with_suffix("").parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("granjax."):
                target = node.module.split(".")[1]
                assert LEVELS.get(target, 0) <= LEVELS.get(home, 0), path
                assert home not in CORE or target in [*CORE, *PLUMBING], path


def _foreign_private_names(tree):
    """Private names that are imported, or read from an object but defined in no class here."""
    nodes = list(ast.walk(tree))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {"_asdict", "_replace"}  # a named tuple's public methods
    names = []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
            names += ".".join(paths).split(".")
        elif isinstance(node, ast.Attribute) and node.attr not in own:
            names += [] if ast.unparse(node.value) in ("self", "super()") else [node.attr]
    return {name for name in names if name.startswith("_") and not name.endswith("__")} - {"_utils"}


def test_no_module_uses_the_private_names_of_another():
    example = "from a._b import _c; d._e(self._f, g._replace(), h.__name__)"
    assert _foreign_private_names(ast.parse(example)) == {"_b", "_c", "_e"}
    root = Path(__file__).parents[1]
    found = {
        path.name: names
        for path in [*root.glob("granjax/**/*.py"), *root.glob("experiments/**/*.py")]
        if (names := _foreign_private_names(ast.parse(path.read_text(encoding="utf-8"))))
    }
    assert list(found) == ["sklearn_private.py"], found


def test_every_public_name_loads():
    assert all(getattr(granjax, name).__doc__ for name in granjax.__all__)
