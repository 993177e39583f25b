"""This script runs in Sophgo's Python 3.10, in a folder that has the model and its inputs."""

import numpy as np


def main() -> None:
    import pyruntime_bm  # type: ignore[import-not-found]

    model = pyruntime_bm.Model("model.bmodel", 0, "")
    net, inputs = model.Net(model.networks[0]), np.load("inputs.npz")
    for tensor in net.inputs:
        tensor.data.reshape(-1)[:] = inputs[tensor.name].reshape(-1)
    net.forward()
    # Where the vendor converts an output back to float, it adds to the name.
    np.savez("outputs.npz", **{x.name.partition("_")[0]: x.data for x in net.outputs})


if __name__ == "__main__":
    main()
