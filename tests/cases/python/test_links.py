"""Checks that the manual's relative links lead to files and headings that exist, and that no page is left out."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
README = ROOT / "README.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", ROOT / "fixtures/README.md", *MANUAL]


def without_blocks(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.S | re.M)


def anchors_in(text):
    """The anchors that GitHub makes of the headings. A repeated heading gets a number."""
    anchors = set()
    for heading in re.findall(r"^#+ (.*)", without_blocks(text), re.M):
        anchor = first = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in anchors:
            repeats += 1
            anchor = f"{first}-{repeats}"
        anchors.add(anchor)
    return anchors


def links_in(text):
    prose = re.sub(r"`[^`\n]*`", "", without_blocks(text))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_in(target.read_text()))


class Links(unittest.TestCase):
    def test_every_link_resolves(self):
        links = [(page, link) for page in PAGES for link in links_in(page.read_text())]
        self.assertEqual([f"{page.relative_to(ROOT)}: {link}" for page, link in links if not resolves(page, link)], [])
        self.assertGreater(len(links), 100)

    def test_the_readme_lists_every_page(self):
        listed = {ROOT / link for link in links_in(README.read_text())}
        self.assertEqual([page for page in MANUAL if page not in listed], [])

    def test_a_broken_link_is_noticed(self):
        self.assertTrue(resolves(README, "#limits"))
        self.assertFalse(resolves(README, "#no-such-heading"))
        self.assertFalse(resolves(README, "docs/no-such-page.md"))

    def test_anchors_are_spelled_as_on_github(self):
        text = "# What `--output` copies\n## Did it diverge?\n```sh\n# a comment\n```\n## Did it diverge?\n"
        self.assertEqual(anchors_in(text), {"what---output-copies", "did-it-diverge", "did-it-diverge-1"})
