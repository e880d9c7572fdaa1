"""ResNet-50 as a PyTorch expert would run it for inference: channels last, with the batch norms folded."""

import functools

from tests.benchmarks.peers import torch_module


def stock(weights, dtype):
    """Returns torchvision's network, with its batch norms."""
    from torchvision import models

    torch, model = torch_module(), models.resnet50().eval().requires_grad_(False)
    model.load_state_dict({name: torch.from_numpy(x) for name, x in weights.items()}, strict=False)
    return model.to("cuda", dtype, memory_format=torch.channels_last)


def folded(weights):
    """Returns the network in float16, with each batch norm folded into the convolution before it."""
    torch = torch_module()
    model = stock(weights, torch.float32)
    for module in list(model.modules()):
        children = list(module.named_children())
        for (conv_name, conv), (norm_name, norm) in zip(children, children[1:], strict=False):  # noqa: RUF007
            if isinstance(norm, torch.nn.BatchNorm2d):
                setattr(module, conv_name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, torch.nn.Identity())
    return model.to(dtype=torch.float16, memory_format=torch.channels_last).requires_grad_(False)


def with_fused_cudnn(model):
    """Returns a function that runs a folded network with every bias, residual and ReLU inside cuDNN's kernels."""
    torch = torch_module()
    blocks = [block for stage in (model.layer1, model.layer2, model.layer3, model.layer4) for block in stage]

    def geometry(conv):
        return conv.stride, conv.padding, conv.dilation, conv.groups

    def conv_relu(conv, x):
        return torch.cudnn_convolution_relu(x, conv.weight, conv.bias, *geometry(conv))

    @functools.cache
    def last_bias(block):
        """The shortcut's bias joins that of the last convolution, which saves a pass."""
        return block.conv3.bias + (block.downsample[0].bias if block.downsample else 0)

    def run(images):
        x = model.maxpool(conv_relu(model.conv1, images))
        for block in blocks:
            shortcut, last = block.downsample and block.downsample[0], block.conv3
            residual = torch.nn.functional.conv2d(x, shortcut.weight, None, *geometry(shortcut)) if shortcut else x
            x = conv_relu(block.conv2, conv_relu(block.conv1, x))
            x = torch.cudnn_convolution_add_relu(x, last.weight, residual, 1, last_bias(block), *geometry(last))
        return model.fc(x.mean((2, 3)))

    return run
