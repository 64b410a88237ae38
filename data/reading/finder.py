"""Find the file that a table's cell means."""

import re
from collections import defaultdict
from functools import cached_property

from uqsweep.data.reading.files import FileTree
from uqsweep.data.reading.masks import annotations
from uqsweep.data.reading.names import folded


class Finder:
    """Finds an image even if its name lacks its folders, suffix, letter case or leading zeros.

    Without `images`, the tree is walked only when a name is not an exact path.
    """

    def __init__(self, tree: FileTree, images: list[str] | None = None) -> None:
        self.tree = tree
        self._images = images

    @property
    def has_walked(self) -> bool:
        """Whether all of the tree's files are known."""
        return self._images is not None

    @property
    def images(self) -> list[str]:
        """The images that a loose name may mean, which are all but the masks."""
        if self._images is None:
            found = self.tree.inventory.images
            masks = annotations(found, self.tree.read)
            self._images = [name for name in found if name not in masks]
        return self._images

    def files(self, cell: str, base: str) -> list[str]:
        """The images that a cell could mean, in a table that lies in the folder `base`."""
        name, prefix = cell.replace("\\", "/"), f"{base}/" if base else ""
        if exact := self.tree.locate(name if name.startswith("/") else prefix + name):
            return [exact]
        steps = [step for step in folded(name).split("/") if step not in ("", ".", "..")]
        if not steps:
            return []

        def folders_agree(candidate: str) -> bool:
            # A path from another machine has more folders, and a bare name has fewer.
            pairs = zip(folded(candidate).split("/")[-2::-1], steps[-2::-1], strict=False)
            return all(ours == theirs for ours, theirs in pairs)

        found = list(filter(folders_agree, _looked_up(self._by_name, steps[-1])))
        found = [image for image in found if image.startswith(prefix)] or found
        depth = prefix.count("/") + len(steps) - 1
        return [image for image in found if image.count("/") == depth] or found

    def folder(self, cell: str) -> list[str]:
        """The images in the one folder that a cell names, as when a row labels a patient."""
        last = folded(cell).replace("\\", "/").rstrip("/")
        found = _looked_up(self._by_folder_name, last.rpartition("/")[2])
        found = (
            found if len(found) == 1 else [f for f in found if f"/{last}".endswith(f"/{folded(f)}")]
        )
        return self._by_folder[found[0]] if len(found) == 1 else []

    def are_same_file(self, names: list[str]) -> bool:
        """Whether the files have the same bytes, as when an archive unpacks a folder twice."""
        if len({self.tree.size(name) for name in names}) > 1:
            return False
        first = self.tree.read(names[0])
        return all(self.tree.read(name) == first for name in names[1:])

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self.images:
            name = folded(path).rpartition("/")[2]
            stem = name.rpartition(".")[0]
            for spelling in {name, stem, _as_number(stem or name)} - {""}:
                index[spelling].append(path)
        return index

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self.images:
            folder = path
            while folder := folder.rpartition("/")[0]:
                index[folder].append(path)
        return index

    @cached_property
    def _by_folder_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for folder in self._by_folder:
            name = folded(folder).rpartition("/")[2]
            for spelling in {name, _as_number(name)} - {""}:
                index[spelling].append(folder)
        return index


def _looked_up(index: dict[str, list[str]], name: str) -> list[str]:
    return index.get(name) or index.get(_as_number(name), [])


def _as_number(text: str) -> str:
    """One spelling for `007`, `7` and `7.0`, which spreadsheets turn into each other."""
    match = re.fullmatch(r"0*(\d+)(\.0+)?", text)
    return f"/{match[1]}" if match else ""  # no file's name holds a slash
