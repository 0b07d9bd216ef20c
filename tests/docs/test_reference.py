"""The reference is whole, and the code points only to pages that exist. `make lint` checks the links."""

import re
import runpy

from support.paths import CHECKOUT


def test_every_recipe_key_has_a_description():
    hook = runpy.run_path(str(CHECKOUT / "scripts/manual_pages.py"))
    keys = {(section, key) for section in hook["section_titles"]() for key in section.__struct_fields__}

    assert len(keys) > 150
    assert keys - hook["key_descriptions"]().keys() == set()


def test_every_page_that_the_code_names_exists():
    named = {
        (page, file.name)
        for folder in ("addon", "assets/recipes", "bproc_scripts", "deploy", "scripts", "tests")
        for pattern in ("*.py", "*.yaml", "*.sh", "*.html")
        for file in (CHECKOUT / folder).rglob(pattern)
        for page in re.findall(r"docs/[\w/-]+\.md", file.read_text(encoding="utf-8"))
    }

    assert named
    assert {(page, name) for page, name in named if not (CHECKOUT / page).exists()} == set()
