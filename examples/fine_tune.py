"""Fine-tune the last block of a pretrained ResNet-18 on a folder with one folder of images for each class.

pip install 'gradchain[torch]' huggingface_hub
python examples/fine_tune.py photos --out tuned

The frozen layers get forward hardware only, and their BatchNorms become fixed affine maps. The weights are
trained already, so the design gets int16.
"""

import argparse
from pathlib import Path

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

import gradchain

PRETRAINED = "timm/resnet18.a1_in1k"
# How the images were prepared when it was trained.
IMAGENET = {"resize": "crop", "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self, classes: int = 1000) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512), Block(512, 512))
        self.fc = nn.Linear(512, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def pretrained(classes: int) -> ResNet18:
    """Frozen, but for the last block and a new classifier."""
    net = ResNet18()
    net.load_state_dict(safetensors.torch.load_file(hf_hub_download(PRETRAINED, "model.safetensors")))
    net.requires_grad_(False).layer4[-1].requires_grad_(True)
    net.fc = nn.Linear(512, classes)
    return net


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path, help="class folders, or train/ and test/ that hold them")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the design and the run")
    parser.add_argument("--size", type=int, default=224, help="images are scaled and cropped to this")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--boards", type=int, default=2, help="U55C cards in the chain")
    parser.add_argument("--device", default="reference", help="or emulator, or xrt for cards")
    options = parser.parse_args()

    torch.manual_seed(0)
    top = options.images / "train" if (options.images / "train").is_dir() else options.images
    classes = sum(folder.is_dir() for folder in top.glob("[!.]*"))
    if classes < 2:
        parser.error(f"{top} needs a folder of images for each of two or more classes.")
    net = pretrained(classes)
    design = gradchain.generate(
        net,
        input_shape=(3, options.size, options.size),
        board="u55c",
        boards=options.boards,
        batch_size=options.batch_size,
        out=options.out / "design",
    )
    summary = design.summary
    print(f"The precision is {summary.precision}, because {summary.precision_reason}.")
    print(*summary.notes, f"Predicted: {summary.images_per_second:,.0f} samples/s.", sep="\n")
    run = gradchain.train(
        design,
        data=options.images,
        device=options.device,
        epochs=options.epochs,
        schedule="cosine",
        flip=True,
        out=options.out / "run",
        progress=lambda at: print(f"Step {at.step}/{at.steps}: loss {at.loss:.3f}", end="\r", flush=True),
        **IMAGENET,
    )
    net.load_state_dict(run.state_dict())
    print(f"\nThe weights are in {run.folder}/weights.safetensors.")
    if run.test_accuracy is not None:  # a few images leave none to hold out
        print(f"Test accuracy {run.test_accuracy:.1%}.")


if __name__ == "__main__":
    main()
