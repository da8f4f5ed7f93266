"""Train the CNN on Fashion-MNIST over 100 players, and draw test accuracy against uplink bits.

The images are those of Debian's dataset-fashion-mnist (Xiao, Rasul and Vollgraf, 2017; MIT
licence). Every method has its default step. An interrupted run continues from the study file.
"""

import argparse
import sys
from pathlib import Path

from protocols.optimization.compressors import QSGD, TopK, Trellis
from protocols.optimization.local_sgd import LocalSGD
from protocols.optimization.powersgd import PowerSGD
from simulator import sweep

METHODS = [
    LocalSGD(),
    LocalSGD(compressor=TopK(k=800)),  # 1% of the parameters.
    LocalSGD(compressor=QSGD()),
    LocalSGD(compressor=Trellis(bits=1)),
    PowerSGD(),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--trials", type=int, default=1)
    parser.add_argument("--jobs", type=int, help="worker processes; by default one per core")
    parser.add_argument("--out", default="fashion-mnist.db", help="the study file")
    parser.add_argument("--plot", default="fashion-mnist.png")
    options = parser.parse_args()
    if not options.data.is_dir():
        sys.exit(f"{options.data} is missing: apt install dataset-fashion-mnist, or give --data.")
    study = sweep(
        METHODS,
        data=options.data / "train-images-idx3-ubyte.gz",
        test_data=options.data / "t10k-images-idx3-ubyte.gz",
        model="cnn",
        players=100,
        split="dirichlet",
        participation=0.1,
        local_epochs=1,
        batch=32,
        device=options.device,
        rounds=options.rounds,
        trials=options.trials,
        jobs=options.jobs,
        out=options.out,
    )
    columns = ["test_accuracy", "bits_up", "bits_down"]
    frame = study.to_frame().groupby(["protocol", "compressor"])[columns]
    print(frame.mean().to_string(float_format="{:.4g}".format))
    study.plot(options.plot, x=["bits_up", "round"], y="test_accuracy")


if __name__ == "__main__":
    main()
