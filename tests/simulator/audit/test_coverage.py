from simulator import Ledger, configure
from simulator.audit.coverage import Coverage, plan_coverage
from simulator.audit.recording import Recording, record_run
from simulator.core.session import Outcome
from simulator.runs.variants import generate_variants


def plan_for_rounds(round_count):
    ledger = Ledger(10, ["step"], False)
    for round_index in range(1, round_count + 1):
        ledger.begin_exchange(round_index, "step", 10)
    return plan_coverage(Outcome(None, round_count, "cap", ledger, (), {}), {})


def test_a_run_of_the_default_length_is_not_sampled():
    assert plan_for_rounds(200).isolation_windows == ((1, 200),)


def test_a_long_run_is_sampled_from_its_first_round_to_its_last():
    plan = plan_for_rounds(50_000)
    bounds = [bound for window in plan.isolation_windows for bound in window]
    assert bounds == sorted(set(bounds))
    assert (bounds[0], bounds[-1]) == (1, 50_000)
    assert sum(last - first + 1 for first, last in plan.isolation_windows) <= 1200
    assert plan.full_variant_count == 2


def test_the_description_states_what_was_sampled():
    variants = ("a", 5000), ("b", 60), ("b", 2)
    coverage = Coverage("p", 5000, 5001, "target", ((1, 400), (4901, 5000)), variants)
    assert coverage.format_lines() == [
        "the whole run, to the target: 5,000 rounds, 5,001 exchanges",
        "isolation in 500 of the rounds, in 2 windows",
        "codes in the first 1,000 exchanges, then in one of every 17",
        "3 other data sets (2 ended by round 60): a, b",
    ]


def test_every_variant_completes_its_rounds_with_attackers():
    job = configure("gd", byzantine=2, aggregator="median", rounds=2).create_job()
    errors = [record_run(variant.job, Recording()).error for variant in generate_variants(job)]
    assert errors == [None] * 16
