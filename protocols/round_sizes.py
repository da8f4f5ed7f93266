"""Validation for protocols that partition the players into two rounds."""

from simulator import InputError


def validate_first_round_size(first_round_size: int, player_count: int) -> None:
    """Raise `InputError` unless each of the two rounds has at least one player."""
    if not 0 < first_round_size < player_count:
        raise InputError(
            f"Two rounds need a player each; got {first_round_size:,} in the first, out of "
            f"{player_count:,}. Raise players or lower first_round."
        )
