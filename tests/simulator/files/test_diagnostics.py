import pytest

from simulator import InputError, run
from simulator.files import load_dataset, load_symbols


@pytest.fixture
def clinics_path(write_file):
    rows = [
        f"P{k},{'Rural' if k < 4 else 'AB'[k % 2]},{'' if k < 4 else k},d{k // 2},{k % 3}"
        for k in range(124)
    ]
    return write_file("\n".join(["id,site,dose,day,y", *rows]))


def test_identifiers_empty_groups_and_wide_columns_are_reported(clinics_path):
    data = load_dataset(clinics_path, split_by="site")
    assert data.features.shape == (120, 1 + 60)
    width_note, dropped_note, empty_group_note = data.notes
    assert "'id' (identifier" in data.summary["left_out"][0]
    assert "'day' is text, and became 60 features" in width_note
    assert dropped_note == "Dropped 4 rows with missing values: 4 lack 'dose'."
    assert "site 'Rural'" in empty_group_note
    assert (
        run("gd", data=clinics_path, split_by="site", loss="squared", rounds=1).notes[:3]
        == data.notes
    )


def test_columns_can_be_omitted_or_selected(clinics_path):
    assert load_dataset(clinics_path, without=["site", "day"]).feature_names == ("dose",)
    assert load_dataset(clinics_path, without=["y", "day"]).target_name == "dose"
    assert len(load_dataset(clinics_path, columns=["id", "dose"]).feature_names) == 120 + 1


def test_points_among_semicolons_are_decimals_only_with_evidence(write_file):
    with pytest.raises(InputError, match=r"line 3.*ambiguous"):
        load_dataset(write_file("area;price\n50;950\n60;1.100\n70;1.300\n"))
    with pytest.raises(InputError, match="ambiguous"):
        load_symbols(write_file("city;people\nAue;950\nBonn;330.000\n"))
    unambiguous = load_dataset(write_file("area;price\n50.5;950\n60;1.100\n"))
    assert unambiguous.target.tolist() == [950, 1.1]


@pytest.mark.parametrize("word", ["Sum", "Total:", "average"])
def test_a_last_row_of_totals_is_rejected(write_file, word):
    with pytest.raises(InputError, match="totals"):
        load_dataset(write_file(f"name,a,y\nx,1,2\ny,2,4\n{word},3,6\n"))


@pytest.mark.parametrize("title", ["Wine, red, 2024", "Results,2024,"])
def test_a_title_as_wide_as_the_table_is_skipped(write_file, title):
    data = load_dataset(write_file(f"{title}\na,b,y\n1,2,3\n2,1,5\n"))
    assert (data.feature_names, data.target.tolist()) == (("a", "b"), [3, 5])


def test_a_column_name_may_hold_a_comma_in_a_sweep(cli, write_file):
    path = write_file('a,"Price, USD"\n1,2\n2,3\n3,5\n')
    assert cli(["sweep", "gd", f"data={path}", "target=Price, USD", "--jobs", "1"]).status == 0


@pytest.mark.parametrize("spelling", ["Red.", "RED", "Ｒed"])
def test_other_spellings_are_one_category(write_file, spelling):
    data = load_dataset(write_file(f"a,kind,y\n1,Red,0\n2,Red,1\n3,{spelling},1\n4,Blue,0\n"))
    assert data.feature_names == ("a", "kind=Blue", "kind=Red")


@pytest.mark.parametrize("header", ["2010,2015,2020,2021,2022", "1,2,3,4,5", "9e6,8e6,7e6,6e6,5e6"])
def test_numbers_that_may_be_names_need_the_header_setting(write_file, header):
    path = write_file(header + "\n" + "1,900,3000,7,1\n4000,2,5,2500,2900\n" * 2)
    with pytest.raises(InputError, match=r"line 1: .*header=true"):
        load_dataset(path)
    assert [len(load_dataset(path, header=value).target) for value in (True, False)] == [4, 5]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A\nB\n" * 150 + "A+\n", ["A", "A+", "B"]),
        ("AA\nAa\naa\n", ["AA", "Aa", "aa"]),
        ("The\nthe\nend\n", ["end", "the"]),
    ],
    ids=["late sign", "genotypes", "words"],
)
def test_codes_stay_distinct_and_words_are_lower_case(write_file, text, expected):
    assert load_symbols(write_file(text, "source.txt")).symbols.tolist() == expected


@pytest.mark.parametrize(
    ("name", "template", "reason"),
    [
        ("id", "71293005{:02}", "identifier"),
        ("rownames", "{}1", "identifier"),
        ("animal", "animal{}", "identifier"),
        ("date", "201410{:02}T000000", "dates"),
        ("date", '"Mon, {} Jan 2020 10:00:00 GMT"', "dates"),
    ],
)
def test_identifiers_and_dates_with_a_duplicate_are_omitted(write_file, name, template, reason):
    rows = [f"{template.format(day)},{day % 3},{day % 2}\n" for day in [*range(1, 29), 5]]
    dataset = load_dataset(write_file(f"{name},a,y\n" + "".join(rows)))
    assert dataset.feature_names == ("a",)
    assert dataset.summary["left_out"] == [f"{name!r} ({reason}; columns= includes it)"]


def test_spreadsheet_errors_are_missing_values(write_file):
    dataset = load_dataset(write_file("a,y\n1,yes\n2,#DIV/0!\n#VALUE!,no\n4,no\n"))
    assert (dataset.target.tolist(), dataset.dropped_rows) == (["yes", "no"], 2)


def test_a_label_column_that_is_not_last_needs_the_target_setting(write_file):
    path = write_file("label,pixel0,pixel1\n7,255,0\n3,12,0\n")
    with pytest.raises(InputError, match=r"'label' or the last column, 'pixel1'.*target="):
        load_dataset(path)
    assert load_dataset(path, target="label").target.tolist() == [7, 3]
    assert load_dataset(path, target="pixel1").feature_names == ("label", "pixel0")
