TABLE = "size,kind,y\n1,red,0\n2,blue,1\nNA,red,2\n" + "3,red,2\n" * 4


def test_inspect_lists_columns_and_the_setting_that_a_run_needs(write_file, cli):
    result = cli(["inspect", str(write_file(TABLE))])
    assert result.status == 0
    assert "feature 'size': numeric, 1 missing" in result.out
    assert "feature 'kind': 2 categories ('blue', 'red')" in result.out
    assert "loss=softmax if they are classes" in result.out


def test_settings_select_one_reading(write_file, cli):
    data = cli(["inspect", str(write_file(TABLE)), "loss=softmax", "--json"]).json
    assert (list(data), data["data"]["rows"], data["data"]["loss"]) == (["data"], 6, "softmax")
    source = cli(["inspect", str(write_file(TABLE)), "source.column=kind", "--json"]).json
    assert source["source"]["most_frequent"] == [["red", 6], ["blue", 1]]


def test_an_unreadable_file_exits_with_status_2(write_file, cli):
    result = cli(["inspect", str(write_file("a,b,y\n1,2,3\n4,5\n6,7,8\n"))])
    assert result.status == 2
    assert "line 3: 2 cells" in result.err
