"""A tiny GPT-2 through the Hugging Face Trainer."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2))
rows = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 64
Trainer(model=model, args=arguments, train_dataset=rows).train()
