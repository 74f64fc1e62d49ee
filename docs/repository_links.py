"""A MkDocs hook. Pages link by their paths in the repository, so that they work as Markdown too."""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
_LINK = re.compile(r"\[([^\]]*)\]\((?!https?:|#)([^)#\s]+)(#[^)]*)?\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    figures = ROOT / "paper_figures"
    pages = [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", figures / "README.md"]
    for path in [*pages, *figures.glob("*/*.png")]:
        files.append(File.generated(config, _uri(path), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    def relink(link: re.Match[str]) -> str:
        target = (Path(page.file.abs_src_path).parent / link[2]).resolve()
        if not target.exists():
            return link[0]  # MkDocs reports it.
        if files.get_file_from_path(_uri(target)) is None:
            return f"{link[1]} (`{_uri(target)}` in the repository)"
        path = Path(os.path.relpath(_uri(target), Path(page.file.src_uri).parent))
        return f"[{link[1]}]({path.as_posix()}{link[3] or ''})"

    return _LINK.sub(relink, markdown)


def _uri(path: Path) -> str:
    return path.relative_to(DOCS if path.is_relative_to(DOCS) else ROOT).as_posix()
