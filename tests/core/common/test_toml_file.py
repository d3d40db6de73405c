from codecs import BOM_UTF8

import pytest

from missiondeck.common.toml_file import TomlError, load_toml, parse_toml


def test_bom_and_crlf_are_accepted(tmp_path):
    (tmp_path / "a.toml").write_bytes(BOM_UTF8 + b"a = 1\r\n")
    assert load_toml(tmp_path / "a.toml") == {"a": 1}


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (BOM_UTF8 + b"\n\xe9", "a.toml:2: is not UTF-8"),
        (b"\na = ?", "a.toml: is not valid TOML: .*line 2"),
        (b"a = " + b"9" * 5000, "a.toml: a value is too long"),
        (b"a = " + b"[" * 5000, "too deeply nested"),
    ],
    ids=["encoding", "syntax", "long integer", "deep array"],
)
def test_error_names_the_source_and_cause(content, expected_message):
    with pytest.raises(TomlError, match=expected_message):
        parse_toml(content, "a.toml")
