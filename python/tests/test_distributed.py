"""DistributedDataParallel, with two gloo processes on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from support import assert_close

EXAMPLE = Path(__file__).parents[2] / "examples" / "distributed.py"


def test_two_processes_reach_the_weights_of_one(tmp_path):
    def train(processes):
        path = tmp_path / f"{processes}.pt"
        launcher = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
        launcher += ["--local-addr=127.0.0.1", f"--nproc-per-node={processes}"]
        command = [sys.executable, *launcher, EXAMPLE, "--steps", "60", "--output", path]
        loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        printed = subprocess.check_output(command, env=os.environ | loopback, timeout=300, text=True)
        return torch.load(path), [float(line.split()[-1]) for line in printed.splitlines() if line.startswith("step")]

    (two, losses), (one, _) = train(2), train(1)
    assert losses[-1] < losses[0] / 2
    assert_close(two.values(), one.values())
