"""Keep torch's default device from having a say."""

from contextlib import AbstractContextManager, nullcontext

import torch


def on_cpu() -> AbstractContextManager[object]:
    # A device context slows every operation down, so it is entered only where it changes something.
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
