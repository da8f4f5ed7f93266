"""Makes PyTorch's results depend only on a seed, and restores its global state afterwards."""

import contextlib
import threading
from collections.abc import Iterator

import torch

CPU = torch.device("cpu")
# The generators are shared by all threads, and dropout layers cannot be given another one.
_generator_lock = threading.RLock()


def seed_generator(device: torch.device, seed: int) -> None:
    """Seed the generators that a module on `device` draws from."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


@contextlib.contextmanager
def isolate_torch(device: torch.device = CPU, seed: int = 0) -> Iterator[None]:
    """Run with a seeded generator, one thread, autograd, float32 and deterministic cuDNN."""
    with _generator_lock, contextlib.ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if (thread_count := torch.get_num_threads()) > 1:
            stack.callback(torch.set_num_threads, thread_count)
            torch.set_num_threads(1)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if device.type == "cuda":
            stack.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state())
            stack.enter_context(
                torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
            )
        seed_generator(device, seed)
        yield
