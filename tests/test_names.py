import ast
from collections import Counter
from pathlib import Path

import affectmap


def test_public_class_names_are_unique():
    modules = (
        ast.parse(path.read_bytes()) for path in Path(affectmap.__file__).parent.rglob("*.py")
    )
    counts = Counter(
        node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef)
    )
    assert counts["Analyzer"] == 1
    assert [name for name, count in counts.items() if count > 1 and name[0] != "_"] == []
