"""The public files that the experiments use, and finding them under a folder."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from flowmoth.core.schema import Batch
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.pipeline.inputs import read

_COMPRESSED = (".gz", ".xz", ".bz2", ".zip")
_UCI = "https://archive.ics.uci.edu/dataset/"
_KDD = "https://kdd.ics.uci.edu/databases/kddcup99/kddcup99.html"
_NSL = "https://www.unb.ca/cic/datasets/nsl.html"


@dataclass(frozen=True)
class DataFile:
    title: str
    names: tuple[str, ...]
    """Its usual file names, without an ending for compression, the best first."""
    published_at: str
    label: str | None = None
    """The label's column number, where the reader cannot tell."""
    drop: tuple[str, ...] = ()
    """The numbers of columns that are no features."""

    @property
    def directions(self) -> str:
        return f"{self.names[0]} ({self.title}), published at {self.published_at}"


KDD_10_PERCENT = DataFile(
    "KDD Cup 99 10% file", ("kddcup.data_10_percent", "kddcup.data_10_percent_corrected"), _KDD
)
KDD_CORRECTED = DataFile("KDD Cup 99 test file", ("corrected",), _KDD)
NSL_TRAIN = DataFile("NSL-KDD training file", ("KDDTrain+.txt", "KDDTrain+.arff"), _NSL)
NSL_TEST = DataFile("NSL-KDD test file", ("KDDTest+.txt", "KDDTest+.arff"), _NSL)

GLASS = DataFile("Glass", ("glass.data",), _UCI + "42", "11", ("1",))
BREAST = DataFile("Breast", ("breast-cancer-wisconsin.data",), _UCI + "15", "11", ("1",))
ABALONE = DataFile("Abalone", ("abalone.data",), _UCI + "1", "9")
WINE = DataFile("Wine", ("wine.data",), _UCI + "109", "1")
IRIS = DataFile("Iris", ("iris.data",), _UCI + "53", "5")
ECOLI = DataFile("Ecoli", ("ecoli.data",), _UCI + "39", "9", ("1",))


class DataFolder:
    """Finds files by name at any depth, whatever their case or compression, and reads them."""

    def __init__(self, folder: Path | None = None, tally: Tally | None = None) -> None:
        if folder is not None and not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        self.folder = folder
        self.tally = tally or Tally()
        self._batches: dict[DataFile, Batch] = {}

    @cached_property
    def _paths(self) -> dict[str, Path]:
        paths: dict[str, Path] = {}
        for parent, folders, names in os.walk(self.folder) if self.folder else ():
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                path = Path(parent, name)
                plain = path.stem if path.suffix.lower() in _COMPRESSED else name
                paths.setdefault(plain.lower(), path)
        return paths

    def find(self, file: DataFile) -> Path | None:
        found = (self._paths.get(name.lower()) for name in file.names)
        return next(filter(None, found), None)

    def read(self, file: DataFile) -> Batch:
        """The file's rows with their labels. Each file is parsed once."""
        if file not in self._batches:
            path = self.find(file)
            if path is None:
                raise InputError(f"missing: {file.directions}")
            self._batches[file] = read(path, label=file.label, drop=file.drop, tally=self.tally)
            # The reader's notes speak of options that the user never gave.
            self.tally.notes.clear()
        return self._batches[file]
