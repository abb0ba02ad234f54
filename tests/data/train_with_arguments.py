"""A tiny job that takes its config from the command line."""

import argparse

import deepspeed
import torch
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, default=-1)
parser.add_argument("--workers", type=int, default=0)
parser = deepspeed.add_config_arguments(parser)
args = parser.parse_args()

model = torch.nn.Linear(8, 1)
engine, *_ = deepspeed.initialize(args=args, model=model, model_parameters=model.parameters())
for batch in DataLoader(torch.ones(12, 1 << 19), batch_size=4, num_workers=args.workers):
    engine.backward(engine(batch[:, :8].to(engine.device, model.weight.dtype)).pow(2).mean())
    engine.step()
