from scripts.write_cli_docs import PAGE, page


def test_it_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run: python scripts/write_cli_docs.py"
