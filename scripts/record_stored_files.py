"""Record the fixtures of tests/stored with the installed release of bittally.

Usage: python scripts/record_stored_files.py OUTPUT_DIRECTORY

Run it once per format version, with the release that wrote that version. `manifest.json` lists
the settings of each file and the results that the recording release reported.
"""

import dataclasses
import json
import os
import sys
from pathlib import Path

from simulator import Protocol, RayEngine, configure, run, sweep
from simulator.config import registry
from simulator.engines.checkpoint import Checkpoint

TASK_SETTINGS = {
    "optimization": {"players": 3, "rounds": 4},
    "active-learning": {"players": 3, "points": 120},
    "learning": {"n": 32, "players": 200},
    "testing": {"n": 32, "players": 300},
    "junta-learning": {"d": 6, "players": 200},
    "junta-testing": {"d": 6, "players": 200},
    "coin-learning": {"players": 400},
    "mixture-learning": {"n": 8, "players": 600},
    "mean-estimation": {"d": 16, "players": 8},
    "normal-mean": {"players": 200},
    "heavy-hitters": {"players": 400},
    "identity-testing": {"n": 32, "players": 300},
    "closeness-testing": {"n": 32, "players": 300},
}
PROTOCOL_SETTINGS = {
    "multiset": {"players": 5},
    "quantized-histogram": {"players": 5},
    "unique-test": {"n": 1024},
}
GD_SETTINGS = {"step": 0.1, "precondition": "none"}
# File stem: (protocol, settings in addition to those of its task).
EXPERIMENTS = {
    "learning": ("two-round", {}),
    "testing": ("collision-test", {}),
    "active": ("active-halfspace", {}),
    "juntas": ("junta-learn", {}),
    "mixtures": ("mixture", {}),
    "optimization": ("gd", GD_SETTINGS),
    "optimization-defaults": ("gd", {}),
    "means": ("compressed-mean", {"compressor": "trellis"}),
    "private": ("subset-selection", {}),
}
TRANSCRIPT_VARIANTS = {
    "gd-explicit-step": ("gd", GD_SETTINGS),
    "gd-broadcast": ("gd", {"channel": "broadcast", "participation": 0.7, "dropout": 0.3}),
    "gd-target": ("gd", {"until": 0.05, "rounds": 50}),
}


def get_settings(protocol, overrides):
    task_name = configure(protocol).params["task"]
    return TASK_SETTINGS[task_name] | PROTOCOL_SETTINGS.get(protocol, {}) | overrides


def record_run(protocol, overrides, **options):
    settings = get_settings(protocol, overrides)
    result = run(protocol, **settings, **options)
    return {
        "protocol": protocol,
        "revision": Protocol.find(protocol).revision,
        "settings": settings,
        "rounds": result.rounds,
        "bits": dataclasses.asdict(result.bits),
        "metrics": result.to_dict()["metrics"],
    }


def record_study(protocol, overrides, path):
    settings = get_settings(protocol, overrides)
    trials = sweep(protocol, trials=2, jobs=1, out=path, **settings).trials
    return {
        "protocol": protocol,
        "revision": Protocol.find(protocol).revision,
        "settings": settings,
        "bits_total": [trial.bits_total for trial in trials],
        "metrics": [trial.metrics for trial in trials],
    }


def main():
    os.chdir(sys.argv[1])
    Checkpoint.__init__.__defaults__ = (0.0,)  # every_seconds=0 saves before every request.
    manifest = {"transcripts": {}, "checkpoints": {}, "studies": {}}
    for directory in manifest:
        Path(directory).mkdir()
    transcripts = {
        name: (name, {}) for name in registry.get_names("protocol")
    } | TRANSCRIPT_VARIANTS
    for stem, experiment in transcripts.items():
        path = f"transcripts/{stem}.transcript"
        manifest["transcripts"][stem] = record_run(*experiment, transcript=path)
    for stem, experiment in EXPERIMENTS.items():
        manifest["checkpoints"][stem] = record_run(*experiment, checkpoint=f"checkpoints/{stem}.db")
        manifest["studies"][stem] = record_study(*experiment, f"studies/{stem}.db")
    with RayEngine(actors=2) as engine:  # Its log holds partial results instead of frames.
        manifest["checkpoints"]["ray"] = record_run(
            "gd", {}, checkpoint="checkpoints/ray.db", engine=engine
        )
    Path("manifest.json").write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
