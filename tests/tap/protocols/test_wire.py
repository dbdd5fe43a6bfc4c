from tapdiff.tap.protocols import wire


def counting_reader():
    read = []

    @wire.Remembering
    def reader(value, path):
        read.append(path)
        return f"{path}={wire.to_json(value)}"

    return reader, read


def test_a_value_that_is_sent_again_is_read_once():
    reader, read = counting_reader()
    assert reader({"a": 1}, "input[0]") is reader({"a": 1}, "input[0]")
    assert read == ["input[0]"]


def test_values_that_only_python_takes_for_equal_are_read_apart():
    reader, _ = counting_reader()
    values = [{"a": 1, "b": 2}, {"a": True, "b": 2}, {"a": 1.0, "b": 2}, {"b": 2, "a": 1}]
    assert len({reader(value, path) for value in values for path in ("input[0]", "input[1]")}) == 8


def test_a_reader_forgets_before_its_memory_grows_large():
    reader, read = counting_reader()
    reader("first", "first")
    for n in range(40):
        reader("x" * 1_000_000, f"input[{n}]")
    reader("first", "first")
    assert read.count("first") == 2
