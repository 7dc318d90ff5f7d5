"""Writes compressed/: small checkpoints by the compressed-tensors package (0.21.0), and what it decodes them to.

python make_compressed.py
"""

import copy
import shutil
from pathlib import Path

import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import save_file

# The outputs end inside a word of zero points, and inside a block.
OUTPUTS, INPUTS = 12, 48


def scheme(preset, target, **changes):
    made = preset_name_to_scheme(preset, [target])
    made.weights = made.weights.model_copy(update=changes)
    return made


CASES = {
    "w4a16": [scheme("W4A16", "x", group_size=16)],
    "fp8": [scheme("FP8_DYNAMIC", "x")],
    "mixed": [
        scheme("W4A16", "symmetric", group_size=16),
        scheme("W4A16_ASYM", "asymmetric", group_size=16),
        scheme("W8A16", "eight_bits", strategy="channel", group_size=None),
        scheme("FP8", "per_tensor"),
        scheme("FP8_BLOCK", "blocks", block_structure=[8, 16]),
    ],
}


def calibrate(module):
    """Each scale covers the least and the greatest weight of its block."""
    args, (down, across) = module.quantization_scheme.weights, (*module.weight_scale.shape, 1)[:2]
    rows = args.block_structure[0] if args.block_structure else OUTPUTS // down
    blocks = [block for band in module.weight.split(rows) for block in band.chunk(across, dim=1)]
    extremes = [torch.stack([end(block) for block in blocks]) for end in (torch.min, torch.max)]
    for stored, values in zip(["weight_scale", "weight_zero_point"], calculate_qparams(*extremes, args), strict=True):
        if hasattr(module, stored):
            getattr(module, stored).copy_(values.view(module.weight_scale.shape))
    if hasattr(module, "input_scale"):
        module.input_scale.fill_(0.5)


@torch.no_grad()
def write(folder, schemes):
    model = torch.nn.ModuleDict({s.targets[0]: torch.nn.Linear(INPUTS, OUTPUTS, bias=False) for s in schemes})
    model.to(torch.bfloat16)
    groups = {f"group_{i}": s for i, s in enumerate(schemes)}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups))
    for module in model.values():
        module.weight.mul_(torch.rand(OUTPUTS, 1) * torch.linspace(0.2, 3, INPUTS)).add_(0.02)
        calibrate(module)

    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    folder.mkdir(parents=True)
    save_file(copy.deepcopy(model.state_dict()), folder / "model.safetensors")
    compressor.update_config(folder)
    compressor.decompress_model(model)
    save_file({f"{name}.weight": module.weight.data for name, module in model.items()}, folder / "decoded.safetensors")


torch.manual_seed(0)
root = Path(__file__).with_name("compressed")
shutil.rmtree(root, ignore_errors=True)
for name, schemes in CASES.items():
    write(root / name, schemes)
