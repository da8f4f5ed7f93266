"""Finding the most frequent keys in a domain that is too large to enumerate."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.core.task import Case, Metrics
from simulator.errors import InputError, RunError
from simulator.limits import MAX_DOMAIN_SIZE, require_memory
from simulator.randomness import Coins, PlayerCoins
from simulator.tasks.keys import MAX_KEY_BYTES, Key, KeyFormat, KeyType
from simulator.tasks.learning import BoundedErrorTask, LearningView
from simulator.tasks.sampling import Distribution
from simulator.tasks.sources import Source, Zipf

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_KEY_COUNT = 1000
_MAX_SHOWN_KEYS = 20
_PRIVACY_INPUT_COUNT = 256


class HeavyHittersView(LearningView):
    """The public settings of the heavy-hitters task."""

    top: int
    key_type: KeyType
    key_bytes: int


@dataclass(frozen=True, kw_only=True)
class KeyDistribution(Distribution):
    """The ground truth of a trial.

    Attributes:
        key_rows: The key of each element of the source, as a row of bytes.
        keys: The distinct keys in sorted order. Truncated symbols may share one.
        key_probabilities: The probability of each of `keys`.
    """

    key_rows: Array
    keys: Array
    key_probabilities: Array

    def get_probability(self, key: Key) -> float:
        """Return the probability of a key of the right type, which is 0 if no element has it."""
        if isinstance(key, int) and not 0 <= key < 2**64:
            return 0.0
        index = int(np.searchsorted(self.keys, np.array(key, self.keys.dtype)))
        is_present = self.keys[index : index + 1].tolist() == [key]
        return float(self.key_probabilities[index]) if is_present else 0.0

    def find_top_keys(self, count: int) -> dict[Key, float]:
        """Return up to `count` keys with their positive probabilities, the most frequent first."""
        order = np.argsort(-self.key_probabilities, kind="stable")[:count]
        pairs = zip(self.keys[order].tolist(), self.key_probabilities[order].tolist(), strict=True)
        return {key: probability for key, probability in pairs if probability > 0}


class HeavyHitters(BoundedErrorTask):
    """Find the `top` most frequent keys, which are integers or strings.

    A player holds `key`, a row of `key_bytes` bytes; with several samples, a matrix `keys`. The
    answer maps at most `top` keys to their estimated probabilities. It succeeds if it misses at
    most a fraction eps of the true ones. Keys that tie for the last rank are interchangeable.
    """

    n: int | None = setting(
        None,
        f"number of distinct keys; by default {_DEFAULT_KEY_COUNT:,}, or as many as the data have",
        least=1,
        most=MAX_DOMAIN_SIZE,
    )
    eps: float = setting(0.25, "allowed fraction of the top keys that is missed", least=0, below=1)
    delta: float = setting(0.05, "allowed probability of missing more", above=0, most=0.5)
    source: Source = setting(
        Zipf(), "a distribution over random keys, or a file of keys", secret=True
    )
    top: int = setting(8, "number of keys to find", least=1, most=1000)
    key_type: KeyType | None = setting(
        None, "by default integer, unless the data have other keys than unsigned integers"
    )
    key_bytes: int | None = setting(
        None,
        "length of a key; by default 4 or 8 for integers, and that of the longest text",
        least=1,
        most=MAX_KEY_BYTES,
    )

    @property
    def size(self) -> int:
        return _DEFAULT_KEY_COUNT if self.n is None and self._observed is None else super().size

    @cached_property
    def _key_format(self) -> KeyFormat:
        return KeyFormat.resolve(self.key_type, self.key_bytes, self.get_symbols())

    def settled(self) -> Self:
        if self.split_by is not None:
            raise InputError("The heavy-hitters task has one sample per player; omit split_by.")
        task = super().settled()
        key_format, notes = task._key_format, task.input_notes
        if (symbols := task.get_symbols()) is None:
            if task.size > (key_count := key_format.count_random_keys()):
                raise InputError(
                    f"key_bytes={key_format.byte_count} gives {key_count:,} random keys, fewer "
                    f"than n={task.size:,}. Raise key_bytes or lower n."
                )
        elif truncated_count := key_format.count_truncated(symbols):
            note = f"Keys truncated to key_bytes={key_format.byte_count}: {truncated_count:,}."
            notes = tuple(dict.fromkeys([*notes, note]))
        return task.replace(
            key_type=key_format.key_type, key_bytes=key_format.byte_count, input_notes=notes
        )

    def cases(self) -> list[Case]:
        return [Case("zipf", {"source": "zipf"}, self.delta)]

    def default_players(self) -> int:
        return 10_000

    def get_hard_instance_distance(self) -> None:
        return None

    def draw(self, coins: Coins) -> KeyDistribution:
        key_format = self._key_format
        require_memory(
            self.size * (100 + 2 * key_format.byte_count),
            f"A trial with n={self.size:,} and key_bytes={key_format.byte_count}",
            "Lower n= or key_bytes=.",
        )
        distribution = super().draw(coins)
        if (symbols := self.get_symbols()) is None:
            element_keys = key_format.draw_keys(self.size, coins.generator("keys"))
        else:
            element_keys = key_format.convert_symbols(symbols)
        keys, key_indices = np.unique(element_keys, return_inverse=True)
        return KeyDistribution(
            **vars(distribution),
            key_rows=key_format.encode_keys(element_keys),
            keys=keys,
            key_probabilities=np.bincount(key_indices, distribution.probabilities),
        )

    def deal(self, truth: Distribution, index: Array, coins: PlayerCoins) -> dict[str, Array]:
        assert isinstance(truth, KeyDistribution)
        samples = super().deal(truth, index, coins)["samples"]
        return _build_key_columns(truth.key_rows.take(samples, axis=0))

    def get_privacy_inputs(self, coins: Coins) -> dict[str, Array]:
        shape = (_PRIVACY_INPUT_COUNT, 1, self._key_format.byte_count)
        rows = coins.generator("keys").integers(256, size=shape, dtype=np.uint8)
        rows[0], rows[1] = 0, 255
        return _build_key_columns(rows.repeat(self.samples_per_player, axis=1))

    def output(self, truth: Distribution, answer: Any) -> list[tuple[Key, float]]:
        """Return (key, estimate) pairs, the largest estimate first."""
        try:
            pairs = [(key, float(estimate)) for key, estimate in dict(answer).items()]
        except (TypeError, ValueError):
            raise RunError(
                f"Expected a mapping from keys to estimated probabilities; got {answer!r:.80}."
            ) from None
        if len(pairs) > self.top:
            raise RunError(f"Expected at most top={self.top} keys; got {len(pairs):,}.")
        is_text = self._key_format.key_type == "text"
        for key, _ in pairs:
            if not isinstance(key, str if is_text else Integral):
                raise RunError(f"Expected keys of key_type={self.key_type}; got {key!r:.80}.")
        pairs.sort(key=lambda pair: -pair[1])
        return [(str(key) if is_text else int(key), estimate) for key, estimate in pairs]

    def score(self, truth: Distribution, answer: Any) -> Metrics:
        assert isinstance(truth, KeyDistribution)
        found = np.array([truth.get_probability(key) for key, _ in self.output(truth, answer)])
        expected = np.array([*truth.find_top_keys(self.top).values()])
        found_tie_count, expected_tie_count = (
            _is_tied(p, expected[-1]).sum() for p in (found, expected)
        )
        above_count = ((found > expected[-1]) & ~_is_tied(found, expected[-1])).sum()
        hit_count = int(above_count + min(found_tie_count, expected_tie_count))
        return {
            "miss_rate": (len(expected) - hit_count) / len(expected),
            "recall": hit_count / len(expected),
            "precision": hit_count / max(1, len(found)),
        }

    def succeeded(self, metrics: Metrics) -> bool:
        return bool(metrics["miss_rate"] <= self.eps)

    def _list_rows(
        self, truth: Distribution, output: list[tuple[Key, float]]
    ) -> list[tuple[str, float | None, float]]:
        """Return (label, estimate, truth) for the found keys, then for the missed ones."""
        assert isinstance(truth, KeyDistribution)
        rows: list[tuple[Key, float | None]] = [*output[:_MAX_SHOWN_KEYS]]
        found = dict(output)
        top_keys = truth.find_top_keys(self.top)
        rows += [(key, None) for key in top_keys if key not in found][:_MAX_SHOWN_KEYS]
        return [(_format_key(key), value, truth.get_probability(key)) for key, value in rows]

    def describe(self, truth: Distribution, output: list[tuple[Key, float]]) -> list[str]:
        rows = self._list_rows(truth, output)
        width = max(len(label) for label, _, _ in rows)
        heading = f"{len(output):,} {'key' if len(output) == 1 else 'keys'} found"
        if max(len(output), self.top - len(output)) > _MAX_SHOWN_KEYS:
            heading += f"; up to {_MAX_SHOWN_KEYS} found and {_MAX_SHOWN_KEYS} missed are shown"
        lines = [heading]
        for label, estimate, probability in rows:
            status = "missed" if estimate is None else f"{estimate:#.4g}"
            lines.append(f"{label:<{width}}  {status:<9}  (truth {probability:#.4g})")
        return lines

    def plot(self, figure: "Figure", truth: Distribution, output: list[tuple[Key, float]]) -> bool:
        from simulator.figures.style import escape_mathtext

        rows = sorted(self._list_rows(truth, output), key=lambda row: -row[2])
        axes, x = figure.subplots(), np.arange(len(rows))
        axes.bar(x, [probability for _, _, probability in rows], color="0.8", label="truth")
        estimates = [np.nan if value is None else value for _, value, _ in rows]
        axes.plot(x, estimates, "o", markersize=5, label="estimate, if found")
        labels = [escape_mathtext(label[:24]) for label, _, _ in rows]
        axes.set_xticks(x, labels, rotation=45, ha="right", rotation_mode="anchor")
        metrics = self.score(truth, output)
        title = f"Recall {metrics['recall']:.3g}, precision {metrics['precision']:.3g}"
        axes.set(ylabel="probability", title=title)
        figure.legend(loc="outside lower center", ncols=2)
        return True


def _build_key_columns(keys: Array) -> dict[str, Array]:
    return {"keys": keys} if keys.shape[1] > 1 else {"key": keys[:, 0], "keys": keys}


def _is_tied(probabilities: Array, probability: float) -> Array:
    return np.isclose(probabilities, probability, rtol=1e-12, atol=0)


def _format_key(key: Key) -> str:
    return str(key) if str(key).isprintable() and str(key).strip() == str(key) != "" else repr(key)
