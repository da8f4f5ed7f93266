"""Encode and decode one normal vector with srrcomp's EDEN on one thread. Arguments: d, bits.

The rate is round trips per CPU second, from the fastest of several. The quality is the vNMSE.
"""

import json
import sys
import time
from importlib.metadata import version

import srrcomp
import torch

REPEAT_COUNT = 4


def main(d: int, bits: int) -> dict:
    torch.set_num_threads(1)
    vector = torch.randn(d, generator=torch.Generator().manual_seed(0))
    eden, durations = srrcomp.Eden(gpuacctype="torch"), []
    for seed in range(REPEAT_COUNT):
        start = time.process_time()
        decoded = eden.decompress(eden.compress(vector, bits, seed))
        durations.append(time.process_time() - start)
    return {
        "rate": 1 / min(durations),
        "quality": float((decoded - vector).square().sum() / vector.square().sum()),
        "version": version("srrcomp"),
    }


if __name__ == "__main__":
    print(json.dumps(main(int(sys.argv[1]), int(sys.argv[2]))))
