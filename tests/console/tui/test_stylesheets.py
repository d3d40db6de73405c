import re
from importlib.resources import files

import pytest
import textual.widgets


@pytest.mark.parametrize("filename", ["console.tcss", "dialog.tcss"])
def test_selectors_name_no_project_class(filename):
    stylesheet = files("missiondeck_themes").joinpath(filename).read_text()
    selectors = re.sub(r"/\*.*?\*/|\{.*?\}", " ", stylesheet, flags=re.DOTALL)
    type_names = set(re.findall(r"(?<![\w.#:-])[A-Z_]\w*", selectors))
    assert type_names <= set(textual.widgets.__all__)
