"""Whole networks with seeded weights, each as a module from one tensor to one tensor, and an input for it."""

import torch
import transformers as hf
from torch import nn


class First(nn.Module):
    """A model of `transformers`, giving only its first output."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


def _classifier(config):
    return First(hf.AutoModelForImageClassification.from_config(config)), (1, 3, 224, 224)


def _resnet18():
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    return _classifier(hf.ResNetConfig(layer_type="basic", num_labels=1000, **sizes))


def _vit_s():
    return _classifier(hf.ViTConfig(hidden_size=384, num_attention_heads=6, intermediate_size=1536, num_labels=1000))


def _whisper_tiny():
    return First(hf.WhisperModel(hf.WhisperConfig()).encoder), (1, 80, 3000)


def _unit(channels, filters, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(channels, filters, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters), activation())


class UNet(nn.Module):
    """Transposed convolutions, and skips that are concatenated."""

    def __init__(self, widths=(16, 32, 64, 128)):
        super().__init__()

        def double(channels, filters):
            return nn.Sequential(_unit(channels, filters), _unit(filters, filters))

        self.down = nn.ModuleList(map(double, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(double(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = [x := self.down[0](x)]
        for block in self.down[1:]:
            skips.append(x := block(nn.functional.max_pool2d(x, 2)))
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([up(x), skip], 1))
        return self.head(x)


class Pyramid(nn.Module):
    """A feature pyramid: nearest upsampling between its levels, and bilinear upsampling of the result."""

    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()
        stages = (nn.Sequential(_unit(a, b, stride=2), _unit(b, b)) for a, b in zip((3, *widths), widths, strict=False))
        self.stages = nn.ModuleList(stages)
        self.sides = nn.ModuleList(nn.Conv2d(width, 64, 1) for width in widths[1:])
        self.head = nn.Sequential(_unit(64, 64), nn.Conv2d(64, 21, 1), nn.Upsample(scale_factor=4, mode="bilinear"))

    def forward(self, x):
        levels = [x := stage(x) for stage in self.stages]
        *finer, x = (side(level) for side, level in zip(self.sides, levels[1:], strict=True))
        for level in finer[::-1]:
            x = level + nn.functional.interpolate(x, scale_factor=2)
        return self.head(x)


def _generator():
    """DCGAN's."""
    layers = [nn.ConvTranspose2d(100, 512, 4), nn.BatchNorm2d(512), nn.ReLU()]
    for width in (256, 128, 64):
        layers += [nn.ConvTranspose2d(2 * width, width, 4, 2, 1), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers, nn.ConvTranspose2d(64, 3, 4, 2, 1), nn.Tanh()), (1, 100, 1, 1)


def _efficientnet_b0():
    """Squeeze-and-excitation, and SiLU."""
    return _classifier(hf.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280))


MAIN = {
    "ResNet-18": _resnet18,
    "ResNet-50": lambda: _classifier(hf.ResNetConfig(num_labels=1000)),
    "MobileNetV2": lambda: _classifier(hf.MobileNetV2Config(num_labels=1000)),
    "ConvNeXt-T": lambda: _classifier(hf.ConvNextConfig(num_labels=1000)),
    "Swin-T": lambda: _classifier(hf.SwinConfig(num_labels=1000)),
    "ViT-S": _vit_s,
    "Whisper-tiny encoder": _whisper_tiny,
}
OTHERS = {
    "U-Net": lambda: (UNet(), (1, 3, 256, 256)),
    "Feature pyramid": lambda: (Pyramid(), (1, 3, 256, 256)),
    "DCGAN generator": _generator,
    "EfficientNet-B0": _efficientnet_b0,
}


def build(name):
    """Batch norms take their statistics from a batch, so that no layer's values vanish or blow up."""
    torch.manual_seed(0)
    model, shape = (MAIN | OTHERS)[name]()
    model.eval().requires_grad_(False)
    if norms := [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]:
        for norm in norms:
            norm.train().momentum = 1.0
            norm.weight.uniform_(0.5, 1.5), norm.bias.normal_(0, 0.2)
        model(torch.randn(4, *shape[1:]))
    return model.eval(), torch.randn(shape)
