"""A tiny ZeRO-2 job with optimizer offload."""

import deepspeed
import torch

CONFIG = {
    "train_micro_batch_size_per_gpu": 4,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01}},
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu", "pin_memory": False}},
}

model = torch.nn.Linear(8, 1)
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=CONFIG)
for _ in range(3):
    engine.backward(engine(torch.ones(4, 8, device=engine.device)).pow(2).mean())
    engine.step()
