"""Several runs and BOP datasets as one. The first keeps its ids and names, and the others adapt to it."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.errors import InputError
from ..io.files import content_sha256
from .class_matching import ClassCatalogue, IdMap
from .dataset import Dataset, DatasetScene, ImageSequence, ImageSummary
from .image import DatasetModel, Image


@dataclass(eq=False)
class JoinedScene(DatasetScene):
    """A source's scene, with the ids, names and numbers of the joined dataset."""

    own: DatasetScene
    number: int
    name: str
    first_image_number: int
    ids: IdMap
    source: int
    split: str

    @property
    def own_number(self) -> int:
        return self.own.number

    def __len__(self) -> int:
        return len(self.own)

    def __copy__(self) -> "JoinedScene":
        return replace(self, own=copy(self.own))

    def __iter__(self) -> Iterator[Image]:
        return map(self._joined, self.own)

    def image(self, place: int) -> Image:
        return self._joined(self.own.image(place))

    def _joined(self, image: Image) -> Image:
        return replace(
            image,
            name=f"source{self.source + 1}_{image.name}" if self.source else image.name,
            scene=self.name,
            number=self.first_image_number + image.number,
            instances=tuple(map(self.ids.convert, image.instances)),
            provenance=image.provenance | {"source": self.source},
        )

    def views(self) -> list[list[int]]:
        return self.own.views()

    def summaries(self) -> Iterator[ImageSummary]:
        for image in self.own.summaries():
            shifts = [self.ids.own_from_joined.get(class_id, np.eye(4)) for class_id in image.class_ids]
            poses_m = image.camera_from_model @ np.reshape(shifts, (-1, 4, 4))
            class_ids = [self.ids.class_ids[class_id] for class_id in image.class_ids]
            yield image._replace(class_ids=class_ids, camera_from_model=poses_m)

    def sha256(self) -> str:
        obj_ids = [[own_id, model.obj_id] for own_id, model in self.ids.models.items()]
        numbers = [self.first_image_number, list(self.ids.class_ids.items()), obj_ids]
        return content_sha256([self.own.sha256(), self.name, numbers])


class JoinedDataset(Dataset):
    def __init__(self, sources: Sequence[Dataset]) -> None:
        self.root = sources[0].root
        self._sources = list(sources)
        self._catalogue = ClassCatalogue()
        self._scenes: list[DatasetScene] = []
        next_numbers: dict[str, int] = {}
        first_image_number = 0
        for index, source in enumerate(sources):
            ids = self._catalogue.add(source)
            first_numbers = dict(next_numbers)
            for own in source.scenes:
                number = first_numbers.get(own.split, 0) + own.number
                next_numbers[own.split] = max(next_numbers.get(own.split, 0), number + 1)
                name = own.name if number == own.number else f"{number:06d}"
                if not source.dump:
                    name = f"{own.split}/{name.rpartition('/')[2]}"
                self._scenes.append(JoinedScene(own, number, name, first_image_number, ids, index, own.split))
            if len(source):
                first_image_number += source[-1].number + 1

    @property
    def sources(self) -> Sequence[Dataset]:
        return self._sources

    @cached_property
    def scenes(self) -> Sequence[DatasetScene]:
        return self._scenes

    @property
    def sequences(self) -> Sequence[ImageSequence]:
        raise InputError(self.root, "a scene's name is ambiguous in several datasets", "Open one of them")

    @property
    def classes(self) -> dict[int, str]:
        return dict(sorted(self._catalogue.classes.items()))

    @property
    def models(self) -> dict[int, DatasetModel]:
        return dict(sorted(self._catalogue.models.items()))

    @property
    def lineage_sha256(self) -> str:
        return content_sha256([source.lineage_sha256 for source in self._sources])

    def hashes(self) -> dict[str, str]:
        return {"sources_sha256": content_sha256([source.hashes() for source in self._sources])}

    def models_stamp(self) -> str:
        return "".join(source.models_stamp() for source in self._sources)

    def require_intact(self) -> None:
        for source in self._sources:
            source.require_intact()

    @property
    def class_notes(self) -> list[str]:
        """On the classes that had to be renamed."""
        return self._catalogue.notes

    def notes(self) -> list[str]:
        return [*self.class_notes, *(note for source in self._sources for note in source.notes())]
