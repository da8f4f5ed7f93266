"""The rule that an uncounted schedule is the same on other data, under the same coins."""

from itertools import zip_longest

from simulator.audit.recording import Recording


def has_uncounted_choices(recording: Recording, is_adaptive: bool) -> bool:
    """Whether the referee chose a step or an audience uncounted after it had learnt something."""
    if is_adaptive:
        return bool(recording.subsets)
    has_queries = recording.outcome is not None and bool(recording.outcome.ledger.queries)
    return has_queries or len(recording.exchanges) > 1


def find_schedule_violation(original: Recording, other: Recording, is_adaptive: bool) -> str | None:
    """Return the first uncounted difference between two runs. Ending sooner or later is allowed."""
    return _compare_subsets(original, other) or (
        None if is_adaptive else _compare_exchanges(original, other)
    )


def _compare_exchanges(original: Recording, other: Recording) -> str | None:
    for expected, actual in zip(original.exchanges, other.exchanges, strict=False):
        if expected == actual:
            continue
        if expected.step != actual.step:
            change = f"asks for {actual.step!r} instead of {expected.step!r}"
        elif expected.audience_key != actual.audience_key:
            change = "asks other players"
        elif expected.round_index != actual.round_index:
            change = "groups its exchanges into other rounds"
        else:
            change = "switches between one value and each="
        return (
            f"The referee {change} in round {expected.round_index:,}, which gives players "
            "uncounted information. Declare adaptive = True to count it."
        )
    return None


def _compare_subsets(original: Recording, other: Recording) -> str | None:
    for expected, actual in zip_longest(original.subsets, other.subsets):
        if expected == actual:
            continue
        round_index = min(record.round_index for record in (expected, actual) if record is not None)
        if expected is None or actual is None:
            shorter = original if expected is None else other
            if round_index >= max((record.round_index for record in shorter.exchanges), default=0):
                return None
        return (
            f"The size of players.sample, the number of draws or the draw that is asked changes in "
            f"round {round_index:,}. A sample is uncounted only if none of them depends on the "
            "data. Declare adaptive = True and pass who=sample.index to count it."
        )
    return None
