import numpy as np
import pytest


@pytest.fixture(scope="session")
def images():
    """60 images of 12×12 pixels, with a bright row that depends on the class, and the classes."""
    labels = np.arange(60) % 3
    pixels = np.random.default_rng(0).normal(size=(60, 12, 12))
    pixels[np.arange(60), 4 * labels] += 2
    return pixels, labels


@pytest.fixture(autouse=True)
def limit_torch_threads():
    """Threads only slow down tensors this small, and by much on a busy machine."""
    torch = pytest.importorskip("torch")
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)
