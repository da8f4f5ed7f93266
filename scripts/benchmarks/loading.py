"""Time and peak memory of loading 100 MB files, beside pandas, DuckDB and scikit-learn.

Usage: python scripts/benchmarks/loading.py [REPEATS]

Each load runs in a new process, after its imports, and the readers alternate. The table has the
lowest time of each. The other libraries return their own table, and bittally the feature matrix.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILE_BYTES = 10**8
READERS = {
    "numeric.csv": ("bittally", "pandas", "duckdb"),
    "mixed.csv": ("bittally", "pandas", "duckdb"),
    "libsvm.txt": ("bittally", "scikit-learn"),
}


def write_files(directory):
    import numpy as np
    import pandas as pd
    from sklearn.datasets import dump_svmlight_file

    from simulator.files import load_dataset
    from simulator.files.paths import BUNDLED_DIRECTORY

    for name, bundled_name in (("numeric.csv", "longley"), ("mixed.csv", "penguins")):
        frame = pd.DataFrame(dict(np.load(BUNDLED_DIRECTORY / f"{bundled_name}.npz")))
        text = frame.replace("", np.nan).to_csv(index=False, na_rep="NA", float_format="%g")
        header, body = text.split("\n", 1)
        (directory / name).write_text(f"{header}\n{body * (FILE_BYTES // len(body))}")
    heart, path = load_dataset("heart_scale"), directory / "libsvm.txt"
    dump_svmlight_file(heart.features.copy(), heart.target.copy(), str(path), zero_based=False)
    body = path.read_text()
    path.write_text(body * (FILE_BYTES // len(body)))


def import_reader(name, path):
    if name == "scikit-learn":
        from sklearn.datasets import load_svmlight_file

        return load_svmlight_file
    if path.endswith(".csv"):
        import pandas  # All three CSV readers use it.
    if name == "duckdb":
        import duckdb

        return lambda path: duckdb.read_csv(path, na_values=["NA"]).df()
    if name == "pandas":
        return pandas.read_csv
    from simulator.files import load_dataset

    return load_dataset


def get_peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def measure_load(name, path):
    read = import_reader(name, path)
    baseline, cpu_start, wall_start = get_peak_megabytes(), time.process_time(), time.perf_counter()
    read(path)
    cpu, wall = time.process_time() - cpu_start, time.perf_counter() - wall_start
    print(json.dumps([cpu, wall, get_peak_megabytes() - baseline, get_peak_megabytes()]))


def compare_readers(repeat_count):
    with tempfile.TemporaryDirectory() as directory:
        # A child inherits its parent's peak memory, so this process stays small.
        subprocess.run([sys.executable, __file__, "write", directory], check=True)
        print("| File | Reader | CPU s | Wall s | Added MB | Peak MB |\n|---|---|--:|--:|--:|--:|")
        for file_name, names in READERS.items():
            samples = {name: [] for name in names}
            for name in names * repeat_count:
                command = [sys.executable, __file__, "measure", name, f"{directory}/{file_name}"]
                samples[name].append(json.loads(subprocess.check_output(command).splitlines()[-1]))
            for name, rows in samples.items():
                cpu, wall, added, peak = map(min, zip(*rows, strict=True))
                print(
                    f"| {file_name} | {name} | {cpu:.2f} | {wall:.2f} | {added:.0f} | {peak:.0f} |"
                )


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        write_files(Path(sys.argv[2]))
    elif sys.argv[1:2] == ["measure"]:
        measure_load(*sys.argv[2:])
    else:
        compare_readers(int(sys.argv[1]) if sys.argv[1:] else 5)
