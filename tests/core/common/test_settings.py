import pytest

from missiondeck.common.settings import (
    NotificationSettings,
    Settings,
    SettingsError,
    get_settings_path,
    load_settings,
)

COMPLETE_SETTINGS = """theme = "light"
stall_minutes = 2.5

[keys]
"inbox.snooze" = "z"
inbox.dismiss = "X"

[notifications]
bell = false
command = ["notify", "--quiet"]
"""


def write_and_load(content):
    get_settings_path().parent.mkdir(parents=True, exist_ok=True)
    get_settings_path().write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(themes=["dark", "light"], binding_ids=["inbox.snooze", "inbox.dismiss"])


def test_missing_file_yields_defaults():
    assert load_settings() == Settings()


@pytest.mark.parametrize(
    "text", [COMPLETE_SETTINGS, "\ufeff" + COMPLETE_SETTINGS.replace("\n", "\r\n")]
)
def test_all_settings_load_with_or_without_bom_and_crlf(text):
    keys = {"inbox.snooze": "z", "inbox.dismiss": "X"}
    notifications = NotificationSettings(bell=False, command=("notify", "--quiet"))
    assert write_and_load(text) == Settings("light", 2.5, keys, notifications)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("theme", "them", r":1: .*Did you mean 'theme'"),
        ("light", "neon", r":1: .*no theme 'neon'.*dark, light"),
        ("2.5", "0", r":2: .*above 0"),
        ("2.5", "true", r":2: .*above 0"),
        ("2.5", "2,5", r"line 2"),
        ('"z"', "3", r":5: .*a non-empty string, not 3"),
        ('"z"', '"z ctrl-s"', r":5: there is no key 'ctrl-s'.*ctrl\+k"),
        ('"X"', '"esc"', r":6: there is no key 'esc'.*escape"),
        ('"X"', '"shift+x"', r":6: there is no key"),
        ("inbox.dismiss", "inbox.dismis", r":6: .*Did you mean 'inbox.dismiss'"),
        ("[notifications]", "[notification]", r":8: .*Did you mean"),
        ("false", '"no"', r":9: .*true or false"),
        ('["notify", "--quiet"]', '"notify --quiet"', r":10: .*a list"),
    ],
)
def test_invalid_setting_reports_its_line(old, new, message):
    with pytest.raises(SettingsError, match=message):
        write_and_load(COMPLETE_SETTINGS.replace(old, new))


def test_keys_accept_characters_names_and_chords():
    keys = "+ é ctrl+k alt+left shift+tab ctrl+shift+p f12 space"
    assert write_and_load(f'[keys]\n"inbox.snooze" = "{keys}"').keys == {"inbox.snooze": keys}


def test_non_utf8_file_reports_its_line():
    with pytest.raises(SettingsError, match=r":2: is not UTF-8"):
        write_and_load("\n# café\n".encode("latin-1"))
