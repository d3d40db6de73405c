"""The settings file of a test's `MISSIONDECK_HOME`."""

from missiondeck.common.settings import get_settings_path


def write_settings(text):
    get_settings_path().parent.mkdir(parents=True, exist_ok=True)
    get_settings_path().write_text(text)
