import pytest
from pydantic import BaseModel, Field, ValidationError

from missiondeck.common.validation import format_validation_error


class SampleModel(BaseModel):
    name: str = Field(pattern="^[a-z]+$")
    sizes: list[int] = []


def format_errors(document, **options):
    with pytest.raises(ValidationError) as raised:
        SampleModel.model_validate(document)
    return format_validation_error(raised.value, **options)


def test_message_has_the_key_path_but_not_the_input():
    message = format_errors({"name": "a", "sizes": [1, "secret"]})
    assert message.startswith("sizes.1: input should be a valid integer")
    assert "secret" not in message


def test_only_the_first_errors_are_listed():
    assert format_errors({"name": "a", "sizes": [None] * 7}).endswith("; and 2 more")


def test_messages_can_be_replaced_by_pattern_or_error_type():
    options = {"pattern_messages": {"^[a-z]+$": "bad name"}, "type_messages": {"missing": "absent"}}
    assert format_errors({"name": "A"}, **options) == "name: bad name"
    assert format_errors({}, **options) == "name: absent"
