"""The site's generated Markdown, as a Markdown parser reads it."""

import pytest
from markdown_it import MarkdownIt

from hicem.website.markup import code_block


@pytest.mark.parametrize("code", ["x = 1", "```\n# not a heading\n```", "a ```` b\n`````\n<b>"])
def test_any_code_stays_inside_its_block(code):
    (block,) = MarkdownIt().parse(code_block(code))
    assert (block.type, block.info, block.content) == ("fence", "python", f"{code}\n")
