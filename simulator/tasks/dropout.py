"""The number of players to ask when some of them do not reply."""

_CONFIDENCE = 0.999


def compute_players_to_ask(reply_count: int, dropout: float) -> int:
    """The fewest players of whom at least `reply_count` reply with probability 0.999.

    >>> compute_players_to_ask(1, 0.5), compute_players_to_ask(1000, 0.0)
    (10, 1000)
    """
    if not dropout:
        return reply_count
    from scipy.stats import nbinom

    # The number of dropouts before reply number `reply_count` is negative binomial.
    return reply_count + int(nbinom.ppf(_CONFIDENCE, reply_count, 1 - dropout))
