"""Assigns the experiments of a sweep to the rows of an existing study."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from simulator import __version__
from simulator.runs.identity import ExperimentIdentity, is_data_digest
from simulator.storage import upgrades
from simulator.studies.store_schema import ExperimentRow


class _RowIndex:
    """Finds a row that another release stored, without comparing every pair of experiments."""

    def __init__(self, rows: Sequence[ExperimentRow], identity: ExperimentIdentity) -> None:
        # Rows by the names of the settings that must be equal, then by their values.
        self._rows: dict[tuple[str, ...], dict[Any, list[ExperimentRow]]] = {}
        for row in rows:
            record = row.to_record()
            rule = upgrades.find_unchanged_revision(record, identity.record.revision)
            if rule is not None:
                params = identity.renames.upgrade_settings(rule.upgrade_values(record.params))
                names = tuple(sorted(params.keys() - rule.unused_settings))
                rows_by_values = self._rows.setdefault(names, {})
                rows_by_values.setdefault(_make_key(params, names), []).append(row)

    def pop_match(self, identity: ExperimentIdentity) -> ExperimentRow | None:
        for names, rows_by_values in self._rows.items():
            rows = rows_by_values.get(_make_key(identity.record.params, names), [])
            for row in rows:
                if not identity.find_differences(row.to_record()):
                    rows.remove(row)
                    return row
        return None


def _make_key(params: Mapping[str, Any], names: Sequence[str]) -> tuple[Any, ...]:
    values = (params.get(name) for name in names)
    return tuple(None if is_data_digest(v) else str(v) if type(v) is list else v for v in values)


def assign_rows(
    identities: Sequence[ExperimentIdentity], stored_rows: Sequence[ExperimentRow]
) -> tuple[list[int], list[ExperimentRow]]:
    """Return the row id of each experiment, and the rows that are new or changed."""
    rows = {row.fingerprint: row for row in stored_rows}
    fingerprints = {identity.fingerprint for identity in identities}
    unmatched_rows = defaultdict(list)
    for row in stored_rows:
        if row.fingerprint not in fingerprints:
            unmatched_rows[row.protocol].append(row)
    indexes: dict[str, _RowIndex] = {}
    next_id = max((row.id for row in stored_rows), default=0) + 1
    for identity in identities:
        record, match = identity.record, rows.get(identity.fingerprint)
        if match is None:
            if record.protocol not in indexes:
                indexes[record.protocol] = _RowIndex(unmatched_rows[record.protocol], identity)
            if (match := indexes[record.protocol].pop_match(identity)) is not None:
                del rows[match.fingerprint]
        target = identity.experiment.task.get_target()
        rows[identity.fingerprint] = ExperimentRow(
            id=next_id if match is None else match.id,
            fingerprint=identity.fingerprint,
            protocol=record.protocol,
            params=json.dumps(record.params),
            given=json.dumps(list(identity.experiment.get_explicit_settings())),
            headline=identity.experiment.task.headline,
            inputs=json.dumps(record.inputs),
            version=__version__ if match is None else match.version,
            outdated=0,
            revision=record.revision,
            target_metric=target.metric if target else "",
        )
        next_id += match is None
    _mark_outdated_rows(identities, rows, rows.keys() - fingerprints)
    unchanged_rows = set(stored_rows)
    changed_rows = [row for row in rows.values() if row not in unchanged_rows]
    return [rows[identity.fingerprint].id for identity in identities], changed_rows


def _mark_outdated_rows(
    identities: Sequence[ExperimentIdentity], rows: dict[str, ExperimentRow], candidates: set[str]
) -> None:
    revisions = {identity.record.protocol: identity.record.revision for identity in identities}
    input_owners = {name: identity for identity in identities for name in identity.record.inputs}
    for fingerprint in candidates:
        record = rows[fingerprint].to_record()
        revision = revisions.get(record.protocol, record.revision)
        if upgrades.find_unchanged_revision(record, revision) is None or any(
            name in input_owners and not input_owners[name].matches_input(name, digest)
            for name, digest in record.inputs.items()
        ):
            rows[fingerprint] = dataclasses.replace(rows[fingerprint], outdated=1)
