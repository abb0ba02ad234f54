"""Loads one op as a job would, calls it on the GPU, and compares the result with torch's. Prints "run" or "loaded"."""

import sys
import tempfile

import torch
import torch.nn.functional as functional
from deepspeed.accelerator import get_accelerator
from deepspeed.ops.op_builder.all_ops import ALL_OPS


def values(*shape, dtype=torch.float16):
    return torch.randn(*shape, device="cuda").to(dtype)


def agree(found, expected, tolerance=0.03):
    torch.testing.assert_close(found.float().cpu(), expected.float().cpu(), atol=tolerance, rtol=tolerance)


def optimizer(package, name, device, **settings):
    def descends(_):
        weights = torch.nn.Parameter(torch.ones(4099, device=device))
        made = getattr(__import__(f"deepspeed.ops.{package}", fromlist=[name]), name)([weights], lr=0.1, **settings)
        weights.grad = torch.ones_like(weights)
        made.step()
        agree(weights.detach(), torch.full([4099], 0.9), 0.001)

    return descends


def quantizer(op):
    x = values(4, 256)
    agree(op.dequantize(*op.quantize(x, 4, 8, op.Symmetric), 4, 8, op.Symmetric).view_as(x), x)


def fp_quantizer(_):
    from deepspeed.linear import QuantizationConfig
    from deepspeed.ops.fp_quantizer import FP_Quantize

    x, made = values(64, 512, dtype=torch.bfloat16), FP_Quantize(QuantizationConfig(group_size=512))
    agree(made.dequantize(made.quantize(x.clone())), x, 0.1)


def random_ltd(op):
    x, kept = values(1, 16, 64), torch.tensor([[1, 5, 7, 9]], dtype=torch.int32, device="cuda")
    agree(op.token_gather(x, kept, True), x[:, kept[0].long()])


def spatial_inference(op):
    x, bias = values(1, 64, 8, 8).contiguous(memory_format=torch.channels_last), values(64)
    agree(op.nhwc_bias_add(x, bias), x + bias.view(1, -1, 1, 1))


def transformer_inference(op):
    x, scale, shift = values(1, 4, 128), values(128), values(128)
    agree(op.layer_norm(x, scale, shift, 1e-5), functional.layer_norm(x, [128], scale, shift))


def inference_core_ops(op):
    x, scale, shift, out = values(4, 128), values(128), values(128), values(4, 128)
    op.layer_norm(out, x, scale, shift, 1e-5)
    agree(out, functional.layer_norm(x, [128], scale, shift))


def ragged_ops(op):
    x = values(64)
    on_host = op.allocate_fast_host_buffer(x)
    agree(on_host.copy_(x), x)


def fused_glu(op):
    both = values(4, 128, dtype=torch.bfloat16)
    gate, up = both.chunk(2, dim=1)
    agree(op.silu_mul(both, 64), functional.silu(gate) * up)


def evoformer_attn(_):
    from deepspeed.ops.deepspeed4science import DS4Sci_EvoformerAttention

    parts = [values(1, 2, 32, 4, 32) for _ in range(3)]
    expected = functional.scaled_dot_product_attention(*(part.transpose(2, 3) for part in parts)).transpose(2, 3)
    agree(DS4Sci_EvoformerAttention(*parts, []), expected)


def transformer_layer(stochastic):
    def passes_its_input_on(_):
        from deepspeed.ops.transformer import DeepSpeedTransformerConfig, DeepSpeedTransformerLayer

        config = DeepSpeedTransformerConfig(2, 256, 1024, 4, 0.0, 0.0, 1, 0.02, fp16=True, stochastic_mode=stochastic)
        layer, x = DeepSpeedTransformerLayer(config).cuda().half(), values(2, 32, 256)
        with torch.no_grad():  # With these at zero, only the two residual paths are left.
            layer.attn_ow.zero_(), layer.output_w.zero_()
        agree(layer(x, torch.zeros(2, 1, 1, 32, device="cuda").half()).detach(), x)

    return passes_its_input_on


def pin_memory(op):
    handle = op.pin_handle()
    assert handle.is_pinned(handle.new_cpu_locked_tensor(1024, torch.zeros(1)))


def async_io(op):
    handle, x = op.aio_handle(), values(1 << 16)
    back = torch.zeros_like(x)
    with tempfile.TemporaryDirectory() as folder:
        handle.sync_pwrite(x, f"{folder}/swap")
        handle.sync_pread(back, f"{folder}/swap")
    agree(back, x, 0)


def utils(op):
    x = values(8)
    agree(op.cast_to_byte_tensor(x), x.view(torch.uint8), 0)


RUNS = {
    "cpu_adagrad": optimizer("adagrad", "DeepSpeedCPUAdagrad", "cpu"),
    "cpu_adam": optimizer("adam", "DeepSpeedCPUAdam", "cpu"),
    "cpu_lion": optimizer("lion", "DeepSpeedCPULion", "cpu"),
    "fused_adam": optimizer("adam", "FusedAdam", "cuda"),
    "fused_lamb": optimizer("lamb", "FusedLamb", "cuda", betas=(0.0, 0.0)),
    "fused_lion": optimizer("lion", "FusedLion", "cuda"),
    "transformer": transformer_layer(stochastic=False),
    "stochastic_transformer": transformer_layer(stochastic=True),
    **{
        run.__name__: run
        for run in (
            quantizer, fp_quantizer, random_ltd, spatial_inference, transformer_inference, inference_core_ops,
            ragged_ops, fused_glu, evoformer_attn, pin_memory, async_io, utils,
        )
    },
}  # fmt: skip

if __name__ == "__main__":
    torch.manual_seed(0)
    name = sys.argv[1]
    loaded = get_accelerator().create_op_builder(type(ALL_OPS[name]).__name__).load(verbose=False)
    if name in RUNS:
        RUNS[name](loaded)
        torch.cuda.synchronize()
    print("run" if name in RUNS else "loaded")
