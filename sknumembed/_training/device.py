"""Set torch's device and threads for the length of a call."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_lock = threading.Lock()
_settings: list[int] = []  # to go back to, for each call that is now on one thread


@contextmanager
def on_cpu() -> Iterator[None]:
    """Set aside the caller's default device, and any autocast, which the solvers cannot bear."""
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
        # A thread that starts during another's fit takes over its 1, which nobody chose.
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
