"""A DistributedDataParallel script, which also runs as `torchrun --nproc_per_node=2 train.py`."""

import argparse
import os
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import distributed, nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

on_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
distributed.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)
rank, ranks = distributed.get_rank(), distributed.get_world_size()
seed = int(os.environ.get("DEPTHSWEEP_SEED", 0))
folder = os.environ.get("DEPTHSWEEP_CHECKPOINT_DIR")
checkpoint = Path(folder, "last.pt") if folder else None

digits = load_digits()
images = torch.tensor(digits.data / 16, dtype=torch.float32, device=device)
labels = torch.tensor(digits.target, device=device)
order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
train, val = order.split([1536, 261])

torch.manual_seed(seed)
network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)).to(device)
optimizer = torch.optim.Adam(network.parameters(), lr=args.lr)
done = 0
if checkpoint and checkpoint.exists():  # Every rank finds what rank 0 saved.
    state = torch.load(checkpoint, map_location=device)
    network.load_state_dict(state["network"])
    optimizer.load_state_dict(state["optimizer"])
    done = state["epoch"]
model = nn.parallel.DistributedDataParallel(network)

for epoch in range(done + 1, args.epochs + 1):
    torch.manual_seed(seed + epoch)
    for batch in train[torch.randperm(len(train))].split(64):
        own = batch[rank::ranks]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[own]), labels[own]).backward()
        optimizer.step()
    if rank == 0:
        right = network(images[val]).argmax(1) == labels[val]
        print(f"epoch={epoch} val_accuracy={100 * right.float().mean().item():.2f}")
        state = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
        if checkpoint:
            torch.save(state | {"epoch": epoch}, checkpoint)

distributed.destroy_process_group()
