"""`bittally recover`."""

from pathlib import Path

import click

from simulator.cli import options


@click.command()
@click.argument("study", type=options.PATH)
@click.option("--out", "output_path", type=options.PATH, required=True, help="A new study file.")
def recover(study: Path, output_path: Path) -> None:
    """Copy the undamaged trials of a damaged study."""
    from simulator.studies.recovery import recover_study

    recovery = recover_study(study, output_path)
    print(f"Wrote {recovery.trial_count:,} trials to {output_path}.")
    if not recovery.is_verified:
        print(f"{study} has no checksums (format 1), so altered numbers cannot be detected.")
    print(f"To rerun the lost trials, repeat the sweep with --out {output_path}")
