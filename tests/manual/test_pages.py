import re

import pytest
from manual import reference
from manual.examples import PAGES, ROOT, tokens_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def inline_tokens(page):
    return [child for token in tokens_of(page) for child in token.children or ()]


def targets(page):
    """The file and the heading of each link and image within the repository."""
    addresses = [token.attrs.get("href") or token.attrs.get("src") for token in inline_tokens(page)]
    parts = [address.partition("#") for address in addresses if address and "://" not in address]
    return [((page.parent / file).resolve() if file else page, heading) for file, _, heading in parts]


def headings(page):
    """As GitHub spells them in links."""
    tokens = tokens_of(page)
    titles = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_reference_is_current():
    written = reference.PAGE.read_text(encoding="utf-8")
    assert written == reference.reference(), "Run: python tests/manual/reference.py"


@each_page
def test_links_lead_somewhere(page):
    for file, heading in targets(page):
        assert file.exists()
        assert not heading or heading in headings(file)


def test_every_page_is_two_links_from_the_readme():
    near = {file for file, _ in targets(ROOT / "README.md") if file in PAGES}
    assert set(PAGES[1:]) <= near | {file for page in near for file, _ in targets(page)}


def test_the_options_that_the_text_names_exist():
    commands = reference.commands()
    options = [each for command in commands.values() for each in command.params]
    known = {flag for each in options for flag in each.opts + each.secondary_opts} | {"--help"}
    for page in PAGES:
        spans = [token.content for token in inline_tokens(page) if token.type == "code_inline"]
        ours = [span for span in spans if span.startswith(("--", "evopolicy ", *commands))]
        if not page.name.startswith("benchmarks"):  # their scripts have options of their own
            assert set(re.findall(r"--\w[\w-]*", " ".join(ours))) <= known, page.name
