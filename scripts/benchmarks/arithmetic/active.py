"""Active learning in floating point, on one pooled array, where bittally's labels are exact."""

import numpy as np

from arithmetic.case import Case
from arithmetic.sampling import create_generator

# Constraints that define an extreme ray hold on it only up to rounding.
TOLERANCE = 1e-12


def infer_by_threshold(sample, values, memory):
    """Return each label's inequalities r·(x, 1) ≥ 0, and the memory for the next round."""
    regions = []
    for is_member in (values < 0, values >= 0):
        members = sample[:, is_member]
        if is_member.all() or not is_member.any():
            regions.append(None)
            continue
        nearest = members[0, np.abs(values[is_member]).argmin()]
        direction = np.sign(nearest - sample[0, ~is_member][0])
        regions.append(np.array([[direction, -direction * nearest]]))
    return regions, None


def infer_by_cones(sample, values, memory):
    regions = []
    for is_member in (values < 0, values >= 0):
        members = sample[:, is_member].T[np.abs(values[is_member]).argsort()]
        if len(members) < 3:
            regions.append(None)
            continue
        edges = np.cross(members[0], members[1:])
        sides = edges @ members.T
        regions.append(np.array([edges[sides.min(1).argmax()], -edges[sides.max(1).argmin()]]))
    return regions, None


def infer_by_constraints(constraints, memory):
    """The extreme rays of the half-planes v with constraints·v ≥ 0, from all pairs of rows."""
    constraints = np.vstack([constraints] if memory is None else [memory, constraints])
    constraints /= np.linalg.norm(constraints, axis=1, keepdims=True)
    first, second = np.nonzero(~np.eye(len(constraints), dtype=bool))
    rays = np.cross(constraints[first], constraints[second])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    is_extreme = (rays @ constraints.T >= -TOLERANCE).all(axis=1)
    active_rows = np.union1d(first[is_extreme], second[is_extreme])
    return [-rays[is_extreme], rays[is_extreme]], constraints[active_rows]


def infer_by_labels(sample, values, memory):
    return infer_by_constraints((sample * np.sign(values)).T, memory)


def infer_by_comparisons(sample, values, memory):
    constraints = []
    for sign in (-1, 1):
        is_member = sign * values > 0
        chain = sample[:, is_member].T[np.abs(values[is_member]).argsort()]
        constraints.append(sign * np.diff(chain, axis=0, prepend=0))
    return infer_by_constraints(np.vstack(constraints), memory)


def draw_pool(result, generator):
    """The points as columns (x, 1), and the hidden (w, b)."""
    points = np.ones((result.params["d"] + 1, result.params["points"]))
    generator.standard_normal(out=points[:-1])
    return points, np.append(generator.standard_normal(len(points) - 1), generator.normal(0, 0.3))


def label_all_points(result):
    points, hidden = draw_pool(result, create_generator())
    labels = hidden @ points >= 0
    return np.count_nonzero(labels != (hidden @ points >= 0))


def create_reference(infer_regions, sample_size):
    def run_reference(result):
        generator = create_generator()
        pool, hidden = draw_pool(result, generator)
        points, memory = pool, None
        indices, labels = np.arange(pool.shape[1]), np.empty(pool.shape[1], bool)
        while len(indices) > sample_size:
            positions = generator.choice(len(indices), sample_size, replace=False)
            values = hidden @ points[:, positions]
            regions, memory = infer_regions(points[:, positions], values, memory)
            is_decided = np.zeros(len(indices), bool)
            for label, region in enumerate(regions):
                if region is not None:
                    is_inside = (region @ points).min(axis=0) > TOLERANCE
                    labels[indices.compress(is_inside)] = label
                    is_decided |= is_inside
            labels[indices[positions]], is_decided[positions] = values >= 0, True
            indices, points = indices.compress(~is_decided), points.compress(~is_decided, axis=1)
        labels[indices] = hidden @ points >= 0
        return np.count_nonzero(labels != (hidden @ pool >= 0))

    return run_reference


def create_case(run_reference, d):
    return Case(lambda scale: {"points": round(2e5 * scale), "d": d}, run_reference, "wrong_labels")


CASES = {
    "active-send-all": create_case(label_all_points, 2),
    "active-threshold": create_case(create_reference(infer_by_threshold, 15), 1),
    "active-cones": create_case(create_reference(infer_by_cones, 40), 2),
    "active-labels": create_case(create_reference(infer_by_labels, 6), 2),
    "active-halfspace": create_case(create_reference(infer_by_comparisons, 6), 2),
}
