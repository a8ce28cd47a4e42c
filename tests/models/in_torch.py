"""The networks again, as PyTorch functions that read a state dict by torchvision's names."""

import torch
import torch.nn.functional as F


class Weights:
    def __init__(self, state, prefix=""):
        self.state, self.prefix = state, prefix

    def __getitem__(self, name):
        return Weights(self.state, f"{self.prefix}{name}.")

    def __contains__(self, name):
        return any(path.startswith(f"{self.prefix}{name}.") for path in self.state)

    def get(self, name):
        values = self.state.get(self.prefix + name)
        return None if values is None else torch.as_tensor(values).double()

    def numbered(self, pattern="{}", start=0):
        while pattern.format(start) in self:
            yield self[pattern.format(start)]
            start += 1

    def conv(self, x, stride=1, padding=None):
        weight = self.get("weight")
        padding = [size // 2 for size in weight.shape[2:]] if padding is None else padding
        return F.conv2d(
            x, weight, self.get("bias"), stride, padding, 1, len(x[0]) // len(weight[0])
        )

    def norm(self, x, eps=1e-5):
        names = "running_mean", "running_var", "weight", "bias"
        return F.batch_norm(x, *map(self.get, names), eps=eps)

    def normed(self, x, first=0, stride=1):
        return self[first + 1].norm(self[first].conv(x, stride))

    def unit(self, x, stride=1, padding=None):
        return self["bn"].norm(self["conv"].conv(x, stride, padding), 1e-3).relu()

    def linear(self, x):
        return F.linear(x, self.get("weight"), self.get("bias"))

    def scores(self, x):
        return self.linear(x.mean((2, 3)))


def residual_network(w, x, branch):
    x = F.max_pool2d(w["bn1"].norm(w["conv1"].conv(x, 2)).relu(), 3, 2, 1)
    for number, stage in enumerate(w.numbered("layer{}", 1)):
        for position, block in enumerate(stage.numbered()):
            stride = 2 if number and not position else 1
            shortcut = block["downsample"].normed(x, 0, stride) if "downsample" in block else x
            x = (branch(block, x, stride) + shortcut).relu()
    return w["fc"].scores(x)


def resnet(w, x):
    def branch(block, x, stride):
        strides = (1, stride, 1) if "conv3" in block else (stride, 1)
        for n, step in enumerate(strides, 1):
            x = block[f"bn{n}"].norm(block[f"conv{n}"].conv(x if n == 1 else x.relu(), step))
        return x

    return residual_network(w, x, branch)


def res2net(w, x):
    def branch(block, x, stride):
        *slices, last = block["bn1"].norm(block["conv1"].conv(x)).relu().chunk(4, 1)
        is_first, results = "downsample" in block, []
        for n, part in enumerate(slices):
            part = part if is_first or not results else part + results[-1]
            results.append(block["bns"][n].norm(block["convs"][n].conv(part, stride)).relu())
        results.append(F.avg_pool2d(last, 3, stride, 1) if is_first else last)
        return block["bn3"].norm(block["conv3"].conv(torch.cat(results, 1)))

    return residual_network(w, x, branch)


def squeezenet1_1(w, x):
    x = w["features.0"].conv(x, 2, 0).relu()
    for n in range(2, 13):
        if n in (2, 5, 8):
            x = F.max_pool2d(x, 3, 2, ceil_mode=True)
        else:
            fire = w["features"][n]
            x = fire["squeeze"].conv(x).relu()
            x = torch.cat([fire["expand1x1"].conv(x), fire["expand3x3"].conv(x)], 1).relu()
    return w["classifier.1"].conv(x).relu().mean((2, 3))


def densenet(w, x):
    def step(layer, suffix, x):
        return layer[f"conv{suffix}"].conv(layer[f"norm{suffix}"].norm(x).relu())

    f = w["features"]
    x = F.max_pool2d(f["norm0"].norm(f["conv0"].conv(x, 2)).relu(), 3, 2, 1)
    for number, block in enumerate(f.numbered("denseblock{}", 1)):
        if number:
            x = F.avg_pool2d(step(f[f"transition{number}"], "", x), 2)
        for layer in block.numbered("denselayer{}", 1):
            x = torch.cat([x, step(layer, 2, step(layer, 1, x))], 1)
    return w["classifier"].scores(f["norm5"].norm(x).relu())


def mobilenet(w, x):
    stem, *blocks, last = w["features"].numbered()
    x = F.relu6(stem.normed(x, 0, 2))
    for number, block in enumerate(blocks, 1):
        y, layers = x, block["conv"]
        if number > 1:
            y = F.relu6(layers[0].normed(y))
        middle = int(number > 1)
        y = F.relu6(layers[middle].normed(y, 0, 2 if number in (2, 4, 7, 14) else 1))
        y = layers.normed(y, middle + 1)
        x = x + y if x.shape == y.shape else y
    return w["classifier.1"].scores(F.relu6(last.normed(x)))


def mnasnet(w, x):
    layers = w["layers"]
    x = layers.normed(layers.normed(layers.normed(x, 0, 2).relu(), 3).relu(), 6)
    for number, stride in enumerate((2, 2, 2, 1, 2, 1), 8):
        for position, block in enumerate(layers[number].numbered()):
            own = block["layers"]
            y = own.normed(own.normed(own.normed(x).relu(), 3, 1 if position else stride).relu(), 6)
            x = x + y if position or (stride == 1 and x.shape == y.shape) else y
    return w["classifier.1"].scores(layers.normed(x, 14).relu())


def shufflenet(w, x):
    x = F.max_pool2d(w["conv1"].normed(x, 0, 2).relu(), 3, 2, 1)
    for stage in w.numbered("stage{}", 2):
        for position, block in enumerate(stage.numbered()):
            one, two = block["branch1"], block["branch2"]
            left, y = x.chunk(2, 1) if position else (one.normed(one.normed(x, 0, 2), 2).relu(), x)
            y = two.normed(two.normed(two.normed(y).relu(), 3, 1 if position else 2), 5).relu()
            x = F.channel_shuffle(torch.cat([left, y], 1), 2)
    return w["fc"].scores(w["conv5"].normed(x).relu())


def googlenet_block(w, x):
    chains = [w[f"{name}.1"].unit(w[f"{name}.0"].unit(x)) for name in ("branch2", "branch3")]
    pooled = w["branch4.1"].unit(F.max_pool2d(x, 3, 1, 1))
    return torch.cat([w["branch1"].unit(x), *chains, pooled], 1)


def inception_b(w, x):
    double = w["branch3x3dbl_3"].unit(w["branch3x3dbl_2"].unit(w["branch3x3dbl_1"].unit(x)), 2, 0)
    return torch.cat([w["branch3x3"].unit(x, 2, 0), double, F.max_pool2d(x, 3, 2)], 1)


def inception_e(w, x):
    single = w["branch3x3_1"].unit(x)
    double = w["branch3x3dbl_2"].unit(w["branch3x3dbl_1"].unit(x))
    forks = [w[f"branch3x3_2{side}"].unit(single) for side in "ab"]
    forks += [w[f"branch3x3dbl_3{side}"].unit(double) for side in "ab"]
    pooled = w["branch_pool"].unit(F.avg_pool2d(x, 3, 1, 1))
    return torch.cat([w["branch1x1"].unit(x), *forks, pooled], 1)
