"""A hook for MkDocs that copies into the site each file of the repository that a page links to.

Pages link to examples and source by relative paths, which work on GitHub. A site holds only what is under `docs`.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
UPWARD_LINK = re.compile(r"(?<=\]\()\.\./[^)#]+(?=\))")


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    folder = (DOCS / page.file.src_uri).parent

    def link_to_copy(link: re.Match[str]) -> str:
        target = (folder / link[0]).resolve()
        if target.is_relative_to(DOCS) or not target.is_file():
            return link[0]  # MkDocs checks it, and reports it if it is broken
        copy = f"source/{target.relative_to(ROOT)}.txt"  # a browser shows .txt, and would download .py
        if not files.get_file_from_path(copy):
            files.append(File.generated(config, copy, abs_src_path=str(target)))
        return os.path.relpath(DOCS / copy, folder)

    return UPWARD_LINK.sub(link_to_copy, markdown)
