"""Speed, scaling and error of the compressors and of the entropy code.

Usage: python scripts/benchmarks/compressors.py [srrcomp] [numpy] [scaling] [error] [bias] [entropy]

By default every table is printed. A time is the least CPU time of several round trips on one
thread, and includes drawing the coins, encoding, counting and decoding. `srrcomp` installs that
library in its own environment on first use, and `entropy` includes constriction if it is installed.
"""

import importlib.util
import math
import sys
import time
import tracemalloc
from functools import partial

import numpy as np
from peers.environments import run_peer
from threadpoolctl import threadpool_limits

from protocols.optimization.compressors import QSGD, Drive, Eden, Float32, Stochastic, TopK, Trellis
from simulator import Coins, codes

GENERATOR = np.random.default_rng(0)


def encode_messages(code, values):
    index = np.arange(len(values))
    public, private = (Coins.from_seed(0, 0, kind).for_players(index) for kind in ("pub", "priv"))
    writer = codes.Writer(len(values), public, private)
    code.write(writer, values)
    return *writer.finish(), len(values), public


def decode_messages(code, frame):
    reader = codes.Reader(*frame)
    decoded = code.read(reader)
    reader.finish()
    return decoded


def run_round_trip(compressor, vectors):
    """Return the decoded vectors, in the type of `vectors`, and the mean bits per coordinate."""
    code = codes.AsType(compressor.code(vectors.shape[1]), vectors.dtype)
    frame = encode_messages(code, vectors)
    return decode_messages(code, frame), frame[1] / vectors.size


def measure_seconds(*functions, repeat_count=5):
    """Call the functions in turn, and return the least CPU time of each."""
    durations = np.empty((repeat_count, len(functions)))
    for repeat, index in np.ndindex(durations.shape):
        start = time.process_time()
        functions[index]()
        durations[repeat, index] = time.process_time() - start
    return durations.min(axis=0)


def compute_vnmse(decoded, vectors):
    return np.square(decoded - vectors, dtype=float).sum() / np.square(vectors, dtype=float).sum()


def print_row(*values):
    print("|", " | ".join(map(str, values)), "|", flush=True)


def print_srrcomp_comparison():
    vectors = GENERATOR.standard_normal((1, 2**20), np.float32)
    print_row("d = 2²⁰", "Bits", "ms", "srrcomp, ms", "Speed-up", "vNMSE", "srrcomp, vNMSE")
    for bits in (1, 2, 4):
        peer = run_peer("srrcomp", vectors.size, bits)
        for compressor in [Drive()] * (bits == 1) + [Eden(bits=bits), Trellis(bits=bits)]:
            (seconds,) = measure_seconds(partial(run_round_trip, compressor, vectors))
            error = compute_vnmse(run_round_trip(compressor, vectors)[0], vectors)
            times = f"{1e3 * seconds:.1f}", f"{1e3 / peer['rate']:.0f}"
            errors = f"{error:.3g}", f"{peer['quality']:.3g}"
            ratio = f"{1 / peer['rate'] / seconds:.1f}×"
            print_row(f"`{compressor.get_name()}`", bits, *times, ratio, *errors)


def compute_bare_qsgd(vector):
    width = np.linalg.norm(vector) / math.ceil(math.sqrt(len(vector)))
    noise = GENERATOR.random(len(vector), vector.dtype)
    return np.sign(vector) * np.floor(np.abs(vector) / width + noise) * width


def compute_bare_top_k(vector):
    indices = np.argpartition(np.abs(vector), -len(vector) // 10)[-len(vector) // 10 :]
    decoded = np.zeros_like(vector)
    decoded[indices] = vector[indices]
    return decoded


def print_numpy_comparison():
    print_row("d = 2²⁰", "Type", "ms", "NumPy without bits, ms", "Ratio", "Bits per coordinate")
    for compressor, compute_bare in ((QSGD(), compute_bare_qsgd), (TopK(), compute_bare_top_k)):
        for dtype in ("float64", "float32"):
            vectors = GENERATOR.standard_normal((1, 2**20), dtype)
            round_trip = partial(run_round_trip, compressor, vectors)
            seconds, bare = measure_seconds(round_trip, partial(compute_bare, vectors[0]))
            values = f"{1e3 * seconds:.1f}", f"{1e3 * bare:.1f}", f"{seconds / bare:.1f}×"
            print_row(f"`{compressor.get_name()}`", dtype, *values, f"{round_trip()[1]:.2f}")
    vectors = GENERATOR.standard_normal((1, 10**7), np.float32)
    seconds, bare = measure_seconds(partial(run_round_trip, Float32(), vectors), vectors.tobytes)
    values = f"{1e3 * seconds:.1f}", f"{1e3 * bare:.1f}", f"{seconds / bare:.1f}×"
    print_row("`float32` at d = 10⁷, beside one `tobytes`", "float32", *values, 32)


def measure_peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def print_scaling():
    """d·log d grows 11.7-fold from 10⁶ to 10⁷."""
    print_row("float32", "ms at 10⁶", "ms at 10⁷", "Time ratio", "MB at 10⁷", "Memory ratio")
    sizes = [GENERATOR.standard_normal((1, d), np.float32) for d in (10**6, 10**7)]
    for compressor in (Drive(), Eden(), Trellis(), QSGD(), TopK(), Stochastic()):
        functions = [partial(run_round_trip, compressor, vectors) for vectors in sizes]
        small, large = (measure_seconds(function, repeat_count=3)[0] for function in functions)
        peaks = [measure_peak_bytes(function) for function in functions]
        times = f"{1e3 * small:.1f}", f"{1e3 * large:.0f}", f"{large / small:.1f}×"
        memory = f"{peaks[1] / 1e6:.0f}", f"{peaks[1] / peaks[0]:.1f}×"
        print_row(f"`{compressor.get_name()}`", *times, *memory)


def print_errors():
    print_row("d = 2¹⁶", "`bits`", "Measured bits", "vNMSE", "dB above the bound")
    vectors = GENERATOR.lognormal(size=(16, 2**16))
    for bits in (1, 2, 4):
        compressors = {
            "`stochastic`, rotated": Stochastic(bits=bits),
            "`eden`": Eden(bits=bits),
            "`trellis`": Trellis(bits=bits),
            "`trellis`, 64 states": Trellis(bits=bits, states=64),
        }
        for label, compressor in compressors.items():
            decoded, rate = run_round_trip(compressor, vectors)
            error = compute_vnmse(decoded, vectors)
            decibels = 10 * math.log10(4**rate * error / (1 + error))
            print_row(label, bits, f"{rate:.4f}", f"{error:.4g}", f"{decibels:.2f}")


def print_bias():
    """The squared bias over ‖v‖² for v = (2, 1, 0, …), less what sampling adds."""
    print_row("d", "`drive`", "`eden bits=0.5`", "`trellis bits=1`")
    for d in (2, 16, 17, 32, 128, 255, 1024):
        vectors = np.zeros((min(10**5, 2**23 // d), d), np.float32)
        vectors[:, :2] = 2, 1
        cells = []
        for compressor in (Drive(), Eden(bits=0.5), Trellis(bits=1)):
            decoded = run_round_trip(compressor, vectors)[0]
            noise = compute_vnmse(decoded, vectors) / len(vectors)
            bias = compute_vnmse(decoded.mean(axis=0, dtype=float), vectors[0]) - noise
            cells.append(f"{bias:.0e} ± {noise * math.sqrt(2 / d):.0e}")
        print_row(d, *cells)


def create_constriction_functions(probabilities, symbols):
    """Return (encode, decode) with a coder per message, and the mean bits of a message."""
    import constriction

    model = constriction.stream.model.Categorical(probabilities, perfect=False)
    rows, coder_class = symbols.astype(np.int32), constriction.stream.stack.AnsCoder

    def encode_row(row):
        coder = coder_class()
        coder.encode_reverse(row, model)
        return coder.get_compressed()

    messages = list(map(encode_row, rows))
    return (
        lambda: list(map(encode_row, rows)),
        lambda: [coder_class(words).decode(model, rows.shape[1]) for words in messages],
    ), 32 * np.mean(list(map(len, messages)))


def print_entropy_comparison():
    print_row("Symbols a message", "Coder", "Excess bits", "Encode, ns a symbol", "Decode")
    probabilities = 1 / np.arange(1, 1025)
    probabilities /= probabilities.sum()
    for shape in ((20_000, 1), (20_000, 10), (1000, 1000), (1, 10**6)):
        symbols = GENERATOR.choice(1024, shape, p=probabilities)
        information = -np.log2(probabilities)[symbols].sum(axis=1).mean()
        code = codes.Entropy(probabilities, shape[1])
        frame = encode_messages(code, symbols)
        functions = partial(encode_messages, code, symbols), partial(decode_messages, code, frame)
        coders = {"`Entropy`": (functions, frame[1] / shape[0])}
        if importlib.util.find_spec("constriction"):
            coders["constriction"] = create_constriction_functions(probabilities, symbols)
        for label, (functions, bits) in coders.items():
            times = (
                f"{1e9 * seconds / symbols.size:.0f}" for seconds in measure_seconds(*functions)
            )
            print_row(f"{shape[1]:,}", label, f"{bits - information:.1f}", *times)


TABLES = {
    "srrcomp": print_srrcomp_comparison,
    "numpy": print_numpy_comparison,
    "scaling": print_scaling,
    "error": print_errors,
    "bias": print_bias,
    "entropy": print_entropy_comparison,
}

if __name__ == "__main__":
    if not TABLES.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    with threadpool_limits(1):
        for name in sys.argv[1:] or TABLES:
            print(f"\n{name}")
            TABLES[name]()
