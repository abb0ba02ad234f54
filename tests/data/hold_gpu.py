"""Another user's job: takes all of a GPU's memory but for the MiB that each line of its input gives."""

import sys

import torch

for line in sys.stdin:
    held = None
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    held = torch.empty((free - (int(line) << 20)) & -(2 << 20), dtype=torch.uint8, device="cuda")
    print("held", flush=True)
