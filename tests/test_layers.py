"""No two Rust modules with the same parent may import each other, directly or through others.

A module counts with everything below it. A name that the parent re-exports counts for the module
that defines it. The parent's own file is free to use its children, and they may use what it
defines. Test code is left out, since a test may drive its module through any other.
"""

import graphlib
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
TOKEN = re.compile(r"\w+|::|\S")
TEST_ONLY = ["#", "[", "cfg", "(", "test", ")", "]"]


def end_of_item(tokens, at):
    """The index just after the item, field or statement that starts at `at`."""
    depth = 0
    for index in range(at, len(tokens)):
        token = tokens[index]
        depth += (token in "([{") - (token in ")]}")
        if depth < 0:
            return index
        if depth == 0 and token in ";}":
            return index + 1
    return len(tokens)


def read_paths(tokens, at, prefix=()):
    """Reads `a::{b, c::d as e}`. Returns each (path, name it binds), and the index after them."""
    path = prefix
    while True:
        if tokens[at] == "{":
            found, at = [], at + 1
            while tokens[at] != "}":
                more, at = read_paths(tokens, at, path)
                found += more
                at += tokens[at] == ","
            return found, at + 1
        if tokens[at] != "self" or not path:
            path += (tokens[at],)
        if tokens[at + 1] == "as":
            return [(path, tokens[at + 2])], at + 3
        if tokens[at + 1] != "::" or tokens[at + 2] == "<":
            return [(path, path[-1])], at + 1
        at += 2


class Crate:
    """The modules of a crate, each named by its path from the root, and what they refer to."""

    def __init__(self, root_file):
        self.mentions = {}
        self.imports = {}
        self.read_file((), root_file, root_file.parent)

    def read_file(self, module, file, folder):
        tokens = TOKEN.findall(COMMENT_OR_LITERAL.sub(" ", file.read_text()))
        self.read_module(module, [*tokens, ";"], folder)

    def read_module(self, module, tokens, folder):
        mentions, imports = self.mentions.setdefault(module, []), {}
        self.imports[module] = imports
        at = 0
        while at < len(tokens):
            token = tokens[at]
            if token == "#" and tokens[at : at + len(TEST_ONLY)] == TEST_ONLY:
                at = end_of_item(tokens, at)
            elif token == "mod":
                name, end = tokens[at + 1], end_of_item(tokens, at)
                if tokens[at + 2] == "{":
                    self.read_module((*module, name), tokens[at + 3 : end], folder / name)
                else:
                    file = folder / f"{name}.rs"
                    file = file if file.exists() else folder / name / "mod.rs"
                    self.read_file((*module, name), file, folder / name)
                at = end
            elif token == "use":
                found, at = read_paths(tokens, at + 1)
                mentions += [path for path, _ in found]
                imports |= {name: path for path, name in found}
            elif token in ("crate", "super") and tokens[at + 1] == "::":
                found, at = read_paths(tokens, at)
                mentions += [path for path, _ in found]
            else:
                at += 1

    def home(self, module, path):
        """The module that defines `path`, as written in `module`; None if it is another crate's."""
        for index, name in enumerate(path):
            imported = self.imports[module].get(name)
            if name == "crate":
                module = ()
            elif name == "super":
                module = module[:-1]
            elif (*module, name) in self.mentions:
                module = (*module, name)
            elif imported and imported[0] != name:
                return self.home(module, imported + path[index + 1 :])
            elif name != "self":
                return module if index > 0 else None
        return module

    def sibling_imports(self):
        """For each module, the siblings that it or its descendants use."""
        graph = {}
        for module, paths in self.mentions.items():
            for home in filter(None, (self.home(module, path) for path in paths)):
                for depth, (ours, theirs) in enumerate(zip(module, home, strict=False), 1):
                    if ours != theirs:
                        user, used = "::".join(module[:depth]), "::".join(home[:depth])
                        graph.setdefault(user, set()).add(used)
                        break
        return graph


def find_circle(root_file):
    """Modules that each use the next, ending with the first again. Empty if there are none."""
    graph = Crate(root_file).sibling_imports()
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def crate_roots():
    members = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    files = [f"{member}/src/{name}.rs" for member in members for name in ("lib", "main")]
    return [file for file in files if (ROOT / file).exists()]


@pytest.mark.parametrize("root_file", crate_roots())
def test_sibling_modules_do_not_import_each_other(root_file):
    circle = find_circle(ROOT / root_file)
    assert not circle, f"{' uses '.join(circle)}: move what they share below them"


LAYERED = {
    "lib.rs": "mod high; mod low; pub use high::High;",
    "high/mod.rs": "mod first; mod second; use crate::low::Low; pub use first::High;",
    "high/first.rs": "use super::second::{self, Second as Other}; pub struct High;",
    "high/second.rs": "pub struct Second;",
    "low.rs": """
        // use crate::high::High;
        const TEXT: &str = "crate::high::High";
        #[cfg(test)]
        mod tests { use crate::high::High; }
        pub struct Low;""",
}


@pytest.mark.parametrize(
    ("file", "added", "circle"),
    [
        ("low.rs", "", set()),
        ("low.rs", "use crate::{high::{High}};", {"high", "low"}),
        ("low.rs", "fn f() { crate::high::f::<u8>(); }", {"high", "low"}),
        ("low.rs", "use crate::High;", {"high", "low"}),
        ("high/second.rs", "use super::High;", {"high::first", "high::second"}),
    ],
)
def test_a_circle_is_found_however_it_is_written(tmp_path, file, added, circle):
    (tmp_path / "high").mkdir()
    for name, text in (LAYERED | {file: LAYERED[file] + added}).items():
        (tmp_path / name).write_text(text)
    assert set(find_circle(tmp_path / "lib.rs")) == circle
