import pkgutil
import re

import pytest

from tests.support.manual import PAGES, REPOSITORY_ROOT


def test_public_names_exist_and_have_docstrings():
    library = (REPOSITORY_ROOT / "docs/library.md").read_text()
    names = re.findall(r"`([a-z]+(?:\.\w+){2})`", library)
    assert len(names) > 20
    assert [name for name in names if not pkgutil.resolve_name(f"missiondeck.{name}").__doc__] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
