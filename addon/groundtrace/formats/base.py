"""What the export driver asks of a format, and the counts that it reports. See docs/code-map.md."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from uuid import uuid4

from ..datasets.dataset import Dataset, DatasetScene
from ..datasets.dump.reader import Dump
from ..datasets.image import Image
from ..jobs.journal import Change
from ..jobs.pool import Pool
from ..jobs.resumable_output import StagedOutput
from .options import SceneOptions


@dataclass
class Summary:
    """What an export, or a part of one, holds."""

    images: int = 0
    instances: int = 0
    removed: Counter[str] = field(default_factory=Counter)
    """How many instances were left out, by reason."""
    renderer: str = ""
    notes: list[str] = field(default_factory=list)
    splits: dict[str, int] = field(default_factory=dict)
    """How many scenes each split has."""
    class_ids: set[int] | None = field(default_factory=set)
    """The classes that some image shows. None if a stored record does not say."""

    def add(self, other: "Summary") -> None:
        self.images += other.images
        self.instances += other.instances
        self.removed.update(other.removed)
        self.renderer = other.renderer or self.renderer
        self.notes += [note for note in other.notes if note not in self.notes]
        if self.class_ids is None or other.class_ids is None:
            self.class_ids = None
        else:
            self.class_ids |= other.class_ids

    def facts(self) -> dict[str, Any]:
        return {
            "images": self.images,
            "instances": self.instances,
            "removed": dict(self.removed),
            "renderer": self.renderer,
            "notes": self.notes,
            "class_ids": None if self.class_ids is None else sorted(self.class_ids),
        }

    @classmethod
    def from_facts(cls, facts: dict[str, Any]) -> "Summary":
        class_ids = facts.get("class_ids")
        return cls(
            facts["images"],
            facts["instances"],
            Counter(facts["removed"]),
            facts["renderer"],
            list(facts["notes"]),
            class_ids=None if class_ids is None else set(class_ids),
        )


class PlacedScene(NamedTuple):
    scene: DatasetScene
    split: str
    """The folder of its split. Empty in a format that has no splits."""


@dataclass(frozen=True)
class Batch:
    """Images whose files are finished together, and are not written again when an export is continued."""

    name: str
    scene: DatasetScene
    """One of the source's scenes, or a `Chunk` that is joined from several."""
    split: str = ""

    def __len__(self) -> int:
        return len(self.scene)

    def __iter__(self) -> Iterator[Image]:
        return iter(self.scene)


class ExportedImage(NamedTuple):
    name: str
    """The export's own name for it."""
    link: dict[str, Any]
    """The keys of a `provenance.Link`, which `trace` follows."""
    summary: Summary


Exporting = Generator[ExportedImage, None, None]


@dataclass
class FinishedExport:
    """An export whose batches are all in place."""

    dataset: Dataset
    output: StagedOutput
    batches: Sequence[Batch]
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def index(self, name: str, source_sha256: str = "") -> Iterator[Change]:
        """Stages files that belong to no single batch, such as a list of the classes."""
        with self.output.batch(name, source_sha256, is_index=True) as staged:
            yield staged
        self.notes += staged.notes


class Format(ABC):
    """One kind of derived dataset. An instance is sent to the workers, so it keeps no `Dataset`."""

    Options: ClassVar[Any] = SceneOptions
    """The class of its options. Each field is a flag of `export`, and any other flag is refused."""
    takes_bop: ClassVar[bool] = False
    """Whether it can be made from a BOP dataset too, and not only from a dump."""
    takes_several: ClassVar[bool] = False
    """Whether it can be made from a `JoinedDataset`."""
    uses_poses = True
    """False if its labels come from the stored masks alone, so that wrong units cannot spoil them."""
    has_links: ClassVar[bool] = True
    """Whether the driver records each image's `link`, for `trace`."""
    keeps_negatives: ClassVar[bool] = True
    """Whether it holds, and counts, the images that have no instance."""
    default_val: ClassVar[float] = 0.0
    """The share of scenes for validation, unless the options give one."""
    needs_val: ClassVar[bool] = False
    """Whether its trainer insists on a val split. A source that cannot fill one is then refused."""
    split_suffix: ClassVar[str] = ""
    """Follows a split's name in its folder's, as in `train_pbr`."""

    def __init__(self, options: Any, dataset: Dataset) -> None:
        """Refuses a dataset that this format cannot be made from, before anything is written."""
        self.options = options
        self._models_stamp = dataset.models_stamp()
        self._dumps = [source.dump for source in dataset.sources]
        self._export_id = uuid4().hex
        self.classes: dict[int, str] = {}
        """The name of each class that is exported, by id. The driver names those that no image shows."""

    @classmethod
    def revision(cls, options: Any) -> int:
        """Goes up when the meaning of the files changes, so that two kinds are never mixed in one export."""
        return 1

    def dump_of(self, image: Image) -> Dump:
        """The dump that a rendered image is from."""
        dump = self._dumps[image.provenance.get("source", 0)]
        assert dump
        return dump

    def split_folder(self, scene: DatasetScene, role: str) -> str:
        """The name of the split that holds a scene which is for `train`, `val` or `test`."""
        return role + self.split_suffix

    def batches(self, scenes: Sequence[PlacedScene]) -> list[Batch]:
        """Groups the scenes' images into batches. Unless this is overridden, each scene is one."""
        return [Batch(scene.name, scene, split) for scene, split in scenes]

    def source_sha256(self, batch: Batch) -> str:
        """Changes when the batch has to be written again."""
        return batch.scene.sha256() + (self._models_stamp if self.uses_poses else "")

    def was_edited_on_purpose(self, batch: Batch, root: Path) -> bool:
        """Whether the batch is to be kept although its files have changed since the export."""
        return False

    @abstractmethod
    def write(self, batch: Batch, change: Change, pool: Pool) -> Exporting:
        """Stages the batch's files under `change.root`, and yields after each image."""

    def finish(self, export: FinishedExport) -> None:  # noqa: B027
        """Writes the files that all batches share."""
