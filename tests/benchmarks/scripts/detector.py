"""Trains a small detector on a synthetic BOP dataset, and scores it on real photographs.

    python detector.py SYNTHETIC_BOP REAL_SCENE... [--seeds N] [--images N] [--detections DIR]

The backbone is an ImageNet ResNet-18 that stays frozen, and nothing is augmented, so that the data is all
that differs between two runs. The head marks each object's centre on a grid, and gives its box there. The
output is JSON: for each real scene, COCO's box AP and AP50 in percent, for each training seed. `--detections`
saves the first seed's as COCO results, in DIR/0.json for the first scene, and so on.

It needs the dependency group `transfer`, and nothing of groundtrace.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

WEIGHTS = "timm/resnet18.a1_in1k"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
CELL_PX = 16
USUAL_BOX_CELLS = 4  # sizes are learnt as logarithms of their ratio to this
CHANNELS = 96
STEPS = 500
BATCH = 8
DETECTIONS_PER_IMAGE = 50
LEAST_VISIBLE = 0.1  # below this, BOP does not ask for an instance to be found


@dataclass
class Example:
    file: Path
    boxes: list
    """Each is an obj_id, and x, y, width and height of the whole silhouette."""

    @property
    def ids(self):
        return {"scene_id": int(self.file.parents[1].name), "image_id": int(self.file.stem)}


def read_scene(scene):
    poses = json.loads((scene / "scene_gt.json").read_text())
    rows = json.loads((scene / "scene_gt_info.json").read_text())
    for file in sorted((scene / "rgb").iterdir()):
        key = str(int(file.stem))
        pairs = zip(poses[key], rows[key], strict=True)
        boxes = [
            (pose["obj_id"], row["bbox_obj"]) for pose, row in pairs if row["visib_fract"] >= LEAST_VISIBLE
        ]
        yield Example(file, boxes)


class Block(nn.Module):
    """ResNet's basic block, with the names that the weights use. One that widens also halves the grid."""

    def __init__(self, channels_in, channels):
        super().__init__()
        stride = channels // channels_in
        self.conv1 = nn.Conv2d(channels_in, channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(channels_in, channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(channels))

    def forward(self, features):
        inner = self.bn1(self.conv1(features)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(features)).relu()


class Backbone(nn.Module):
    """ResNet-18, written out because torchvision does not load beside every CPU build of PyTorch."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512), Block(512, 512))
        self.fc = nn.Linear(512, 1000)  # unused, but among the weights
        self.load_state_dict(load_file(hf_hub_download(WEIGHTS, "model.safetensors")))
        self.eval()

    @torch.no_grad()
    def features(self, examples):
        """The last three stages, each brought to the grid's size."""
        width, height = Image.open(examples[0].file).size
        shape = (len(examples), 128 + 256 + 512, -(-height // CELL_PX), -(-width // CELL_PX))
        found = torch.empty(shape, memory_format=torch.channels_last)  # filled in place: 1,200 take 5 GB
        for index, example in enumerate(examples):
            rgb = np.asarray(Image.open(example.file).convert("RGB")) / 255
            pixels = torch.from_numpy((rgb - IMAGENET_MEAN) / IMAGENET_DEVIATION).float()
            stem = self.bn1(self.conv1(pixels[None].permute(0, 3, 1, 2))).relu()
            fine = self.layer2(self.layer1(functional.max_pool2d(stem, 3, stride=2, padding=1)))
            middle = self.layer3(fine)
            coarse = functional.interpolate(self.layer4(middle), middle.shape[2:], mode="bilinear")
            fine = functional.adaptive_avg_pool2d(fine, middle.shape[2:])
            found[index] = torch.cat([fine, middle, coarse], dim=1)[0]
        return found


def wanted_output(example, obj_ids, grid):
    """A heat map for each class, the box that each cell should give, and how much that cell's box counts."""
    rows, columns = np.indices(grid) + 0.5
    heat = np.zeros((len(obj_ids), *grid), np.float32)
    boxes = np.zeros((4, *grid), np.float32)
    weights = np.zeros(grid, np.float32)
    for obj_id, box_px in example.boxes:
        left, top, width, height = np.divide(box_px, CELL_PX)
        right_of_cell = left + width / 2 - columns
        below_cell = top + height / 2 - rows
        is_centre_on_grid = np.abs(right_of_cell).min() <= 1 and np.abs(below_cell).min() <= 1
        if obj_id not in obj_ids or width <= 0 or height <= 0 or not is_centre_on_grid:
            continue
        squares = (right_of_cell / max(width / 6, 0.5)) ** 2 + (below_cell / max(height / 6, 0.5)) ** 2
        bell = np.exp((squares.min() - squares) / 2)
        channel = heat[obj_ids.index(obj_id)]
        np.maximum(channel, bell, out=channel)
        cells = bell > np.maximum(weights, 0.2)
        weights[cells] = bell[cells]
        boxes[0, cells] = right_of_cell[cells]
        boxes[1, cells] = below_cell[cells]
        boxes[2:, cells] = np.log([[width / USUAL_BOX_CELLS], [height / USUAL_BOX_CELLS]])
    return heat, boxes, weights


def loss_of(output, heat, boxes, weights):
    """CenterNet's focal loss on the heat maps, plus the weighted error of the boxes."""
    logits = output[:, :-4]
    scores = logits.sigmoid()
    is_centre = heat == 1
    missed = -((1 - scores) ** 2) * functional.logsigmoid(logits)
    imagined = -((1 - heat) ** 4) * scores**2 * functional.logsigmoid(-logits)
    centre_loss = torch.where(is_centre, missed, imagined).sum() / is_centre.sum().clamp(min=1)
    box_errors = (output[:, -4:] - boxes).abs().sum(dim=1)
    return centre_loss + (box_errors * weights).sum() / weights.sum().clamp(min=1)


def trained_head(features, wanted, seed):
    torch.manual_seed(seed)
    classes = wanted[0].shape[1]
    head = nn.Sequential(
        nn.Conv2d(features.shape[1], CHANNELS, kernel_size=1),
        nn.BatchNorm2d(CHANNELS),
        nn.ReLU(),
        nn.Conv2d(CHANNELS, CHANNELS, kernel_size=3, padding=1),
        nn.BatchNorm2d(CHANNELS),
        nn.ReLU(),
        nn.Conv2d(CHANNELS, classes + 4, kernel_size=1),
    ).to(memory_format=torch.channels_last)
    nn.init.constant_(head[-1].bias[:classes], -4.0)  # nearly every cell is empty
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=5e-3, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        chosen = torch.randint(len(features), (BATCH,))
        optimizer.zero_grad()
        loss_of(head(features[chosen]), *(part[chosen] for part in wanted)).backward()
        optimizer.step()
        schedule.step()
    return head.eval()


@torch.no_grad()
def detections(head, examples, features, obj_ids):
    """The highest peaks of each image's heat maps, as COCO's results."""
    for example, output in zip(examples, head(features), strict=True):
        logits = output[:-4]
        is_peak = logits == functional.max_pool2d(logits, kernel_size=3, stride=1, padding=1)
        best = (logits.sigmoid() * is_peak).flatten().topk(DETECTIONS_PER_IMAGE)
        places = np.transpose(np.unravel_index(best.indices.numpy(), logits.shape))
        for score, (channel, row, column) in zip(best.values.tolist(), places, strict=True):
            box = output[-4:, row, column].numpy()
            size = USUAL_BOX_CELLS * np.exp(box[2:])
            corner = np.array([column, row]) + 0.5 + box[:2] - size / 2
            box_px = (CELL_PX * np.concatenate([corner, size])).tolist()
            yield example.ids | {"category_id": obj_ids[channel], "bbox": box_px, "score": score}


def ap_and_ap50(real, found, obj_ids):
    annotations = [
        example.ids | {"category_id": obj_id, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
        for example in real
        for obj_id, box in example.boxes
    ]
    truth = COCO()
    truth.dataset["info"] = {}
    truth.dataset["images"] = [{"id": example.ids["image_id"]} for example in real]
    truth.dataset["categories"] = [{"id": obj_id} for obj_id in obj_ids]
    truth.dataset["annotations"] = [one | {"id": number} for number, one in enumerate(annotations, start=1)]
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(found), iouType="bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return (100 * evaluation.stats[:2]).round(1).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("synthetic", type=Path)
    parser.add_argument("real", type=Path, nargs="+")
    parser.add_argument("--detections", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--images", type=int, default=120)
    arguments = parser.parse_args()

    scenes = sorted(arguments.synthetic.glob("train*/[0-9]*"))
    synthetic = [example for scene in scenes for example in read_scene(scene)][: arguments.images]
    reals = [list(read_scene(scene)) for scene in arguments.real]
    obj_ids = sorted({obj_id for example in reals[0] for obj_id, _ in example.boxes})
    backbone = Backbone()
    features = backbone.features(synthetic)
    outputs = [wanted_output(example, obj_ids, features.shape[2:]) for example in synthetic]
    wanted = [torch.from_numpy(np.stack(part)) for part in zip(*outputs, strict=True)]
    heads = [trained_head(features, wanted, seed) for seed in range(arguments.seeds)]

    results = []
    for number, real in enumerate(reals):
        real_features = backbone.features(real)
        found = [list(detections(head, real, real_features, obj_ids)) for head in heads]
        if arguments.detections:
            arguments.detections.mkdir(parents=True, exist_ok=True)
            (arguments.detections / f"{number}.json").write_text(json.dumps(found[0]))
        with redirect_stdout(sys.stderr):  # pycocotools prints its progress
            ap, ap50 = zip(*(ap_and_ap50(real, own, obj_ids) for own in found), strict=True)
        results.append({"ap": ap, "ap50": ap50})
    print(json.dumps(results))


if __name__ == "__main__":
    main()
