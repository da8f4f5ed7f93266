"""The base of protocols that infer half-space labels from a version space."""

from collections.abc import Iterable, Sequence
from typing import Any

from protocols.active.scheme import CompressionScheme
from protocols.active.version_space import VersionSpace
from simulator import Array, InputError, setting
from simulator.tasks.active import Point, PoolView, Rule, Vector, homogeneous

# The number of extreme rays of the version space grows exponentially with the dimension.
MAX_DIMENSION = 8


class Inference(CompressionScheme):
    """Label a point when all half-spaces consistent with the queries so far agree on it.

    A message is a list of labelled points. Subclasses derive the constraints on (w, b) from it.
    """

    sample: int | None = setting(  # type: ignore[assignment]
        None, "undecided points drawn in each round; by default 2(d + 1) at first", least=1
    )
    max_rays: int = setting(
        10_000,
        "stop inference when the consistent half-spaces need more rays",
        least=1,
        most=50_000,
    )

    def derive_constraints(self, class_points: list[Vector], label: int) -> Iterable[Vector]:
        """Return the vectors a with a·(w, b) ≥ 0 implied by the message's points with `label`."""
        raise NotImplementedError

    def validate(self, task: PoolView) -> None:
        if task.d > MAX_DIMENSION:
            raise InputError(
                f"Exact inference is too slow above d={MAX_DIMENSION}; got {task.d}. Choose fewer "
                "of a file's columns with columns=a+b, or use active-send-all."
            )

    def get_sample_size(self, task: PoolView, memory: Any) -> int | None:
        if memory and (memory["space"] is None or len(memory["space"]["rays"]) > self.max_rays):
            return None
        # Small samples minimise the queries. If inference labels few points, the sample grows,
        # which keeps the rounds logarithmic and adds at most 1/16 to the label queries.
        return self.sample or max(2 * (task.d + 1), memory["labelled"] // 16 if memory else 0)

    def reconstruct(
        self, task: PoolView, points: Array, bits: Array, memory: Any
    ) -> tuple[Sequence[Rule], Any]:
        memory = memory or {"space": None, "negative": None, "labelled": 0}
        space, negative = VersionSpace(task.d + 1, memory["space"]), memory["negative"]
        negatives = [] if negative is None else [negative]
        for label in (0, 1):
            class_points = [homogeneous(x) for x in points[bits == label].tolist()]
            for constraint in self.derive_constraints(class_points, label):
                space.add_constraint(constraint)
            if class_points and not label:
                negative, negatives = class_points[0], [*negatives, *class_points]
        if not all(map(space.allows_negative, negatives)):
            # Only a label column can contradict every half-space. Inference then ends.
            return [Point(label, x) for x, label in zip(points, bits, strict=True)], {"space": None}
        labelled_count = memory["labelled"] + len(points)
        memory = {"space": space.get_state(), "negative": negative, "labelled": labelled_count}
        return space.compute_regions(negative), memory
