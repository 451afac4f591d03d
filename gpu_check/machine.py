"""Asks one framework, not Keras, which NVIDIA GPU it has. Prints JSON."""

import importlib.metadata
import json
import re
import sys
from typing import Any


def describe_torch() -> dict[str, Any]:
    import torch

    if not (torch.version.cuda and torch.cuda.is_available()):
        return {"version": torch.__version__, "gpu": None}
    return {
        "version": torch.__version__,
        "gpu": torch.cuda.get_device_name(),
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version(),
    }


def describe_jax() -> dict[str, Any]:
    import jax

    device = jax.devices()[0]
    cuda = device.client.platform_version
    if "cuda" not in cuda.lower():
        return {"version": jax.__version__, "gpu": None}
    return {
        "version": jax.__version__,
        "gpu": device.device_kind,
        "cuda": cuda,
        # JAX has no public way to ask, so this is the version that pip has.
        "cudnn": ", ".join(
            package.version
            for package in importlib.metadata.distributions()
            if re.match("nvidia.cudnn.cu", package.name or "")
        ),
    }


def describe_tensorflow() -> dict[str, Any]:
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    if not (gpus and tf.test.is_built_with_cuda()):
        return {"version": tf.__version__, "gpu": None}
    details = tf.config.experimental.get_device_details(gpus[0])
    build = tf.sysconfig.get_build_info()
    return {
        "version": tf.__version__,
        "gpu": details.get("device_name", "GPU"),
        "cuda": build.get("cuda_version"),
        "cudnn": build.get("cudnn_version"),
    }


if __name__ == "__main__":
    print(json.dumps(globals()[f"describe_{sys.argv[1]}"]()))
