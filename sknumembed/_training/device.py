"""Set torch's device and threads for the length of a call."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_lock = threading.Lock()
_settings: list[int] = []  # the thread counts to restore, one for each active `one_thread`


@contextmanager
def on_cpu() -> Iterator[None]:
    """Use the CPU without autocast, whatever the caller has set. The solvers need both."""
    # These contexts slow every operation down, so each is entered only where it changes something.
    with ExitStack() as stack:
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


@contextmanager
def moved_to_cpu(module: torch.nn.Module, device: torch.device) -> Iterator[None]:
    """Take a module off the `device` that it trains on, for a prediction in the middle of a fit."""
    if device.type == "cpu":
        yield
        return
    module.cpu()
    try:
        yield
    finally:
        module.to(device)


@contextmanager
def one_thread(is_wanted: bool) -> Iterator[None]:
    """Run on one thread, and then put the setting back."""
    with _lock:
        # A Python thread that starts during another's fit inherits its count of 1, so it restores
        # the count from before that fit.
        own = torch.get_num_threads()
        setting = max(_settings, default=1) if own == 1 else own
        _settings.append(setting)
        if setting > 1:
            torch.set_num_threads(1 if is_wanted else setting)
    try:
        yield
    finally:
        with _lock:
            _settings.remove(setting)
            if setting > 1:
                torch.set_num_threads(setting)
