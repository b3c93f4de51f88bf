"""The folders of src/ include each other in one direction, that of docs/architecture.md."""

import re

from support.node import PROJECT

SOURCE = PROJECT / "src"
# The program and its library share the layout of their memory.
SHARED_WITH_THE_JOB = {"inject/channel.h", "inject/cuda_kind.h"}


def allowed_by_the_manual():
    rows = dict(re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", (PROJECT / "docs/architecture.md").read_text(), re.M))
    direct = {folder: set(re.findall(r"\w+", uses)) & set(rows) for folder, uses in rows.items()}

    def reach(folder):
        return {folder}.union(*map(reach, direct[folder]))

    return {folder: reach(folder) for folder in rows}


def test_each_folder_includes_only_those_below_it():
    allowed = allowed_by_the_manual()
    assert set(allowed) == {folder.name for folder in SOURCE.iterdir()}
    includes = [
        (path.relative_to(SOURCE), header)
        for path in SOURCE.rglob("*")
        if path.suffix in (".h", ".cpp")
        for header in re.findall(r'^#include "(.*)"', path.read_text(), re.M)
    ]
    assert len(includes) > 1000
    assert [
        (str(path), header)
        for path, header in includes
        if header.split("/")[0] not in allowed[path.parts[0]]
        and (path.parts[0] != "profile" or header not in SHARED_WITH_THE_JOB)
    ] == []
