"""Real documents, sheets, slides, pictures and media, made from text and read back as text.

Run as a program, this is a task's command `text-of`.
"""

import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import NamedTuple
from xml.etree import ElementTree
from xml.sax.saxutils import escape

_SECONDS = 600  # the collector's own limit comes first, except under emulation
_CSV = "Text - txt - csv (StarCalc):44,34,76"
_DECK = """<?xml version="1.0" encoding="UTF-8"?>
<office:document {namespaces} office:version="1.2" office:mimetype="application/vnd.oasis.opendocument.presentation">
<office:automatic-styles><style:page-layout style:name="page">
<style:page-layout-properties fo:page-width="28cm" fo:page-height="15.75cm"/></style:page-layout>
</office:automatic-styles>
<office:master-styles><style:master-page style:name="Default" style:page-layout-name="page"/></office:master-styles>
<office:body><office:presentation>{slides}</office:presentation></office:body></office:document>"""
_NAMESPACES = {
    "office": "office", "style": "style", "text": "text", "draw": "drawing", "presentation": "presentation",
    "svg": "svg-compatible", "fo": "xsl-fo-compatible",
}  # fmt: skip
_FRAME = (
    '<draw:frame presentation:class="{kind}" presentation:style-name="Default-{style}" svg:x="1.4cm" svg:y="{y}cm" '
    'svg:width="25.2cm" svg:height="{height}cm"><draw:text-box>{lines}</draw:text-box></draw:frame>'
)


def _document(html: str, target: Path) -> None:
    _converted(_written(target, "html", f'<meta charset="utf-8">{html}'), "HTML (StarWriter)", target)


def _sheet(csv: str, target: Path) -> None:
    _converted(_written(target, "csv", csv), _CSV, target)


def _slides(outline: str, target: Path) -> None:
    def frame(kind: str, style: str, y: float, height: float, lines: list[str]) -> str:
        paragraphs = "".join(f"<text:p>{escape(line)}</text:p>" for line in lines)
        return _FRAME.format(kind=kind, style=style, y=y, height=height, lines=paragraphs) if lines else ""

    slides = "".join(
        f'<draw:page draw:master-page-name="Default">{frame("title", "title", 0.6, 2.6, lines[:1])}'
        f"{frame('outline', 'outline1', 3.7, 9.1, lines[1:])}</draw:page>"
        for lines in (slide.strip().splitlines() for slide in outline.replace("\r", "").strip().split("\n\n"))
    )
    names = (f'xmlns:{key}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for key, name in _NAMESPACES.items())
    deck = _written(target, "fodp", _DECK.format(namespaces=" ".join(names), slides=slides))
    _converted(deck, "OpenDocument Presentation Flat XML", target)


def _picture(svg: str, target: Path) -> None:
    _run("ffmpeg", "-v", "error", "-i", _written(target, "svg", svg), "-update", "1", target)


def _media(source: str, target: Path) -> None:
    _run("ffmpeg", "-v", "error", "-f", "lavfi", "-i", source, "-t", "60", "-pix_fmt", "yuv420p", target)


class Maker(NamedTuple):
    make: Callable[[str, Path], None]
    package: str


MAKERS = {
    suffix: maker
    for suffixes, maker in {
        ".docx .odt .pdf": Maker(_document, "libreoffice-writer"),
        ".xlsx .ods": Maker(_sheet, "libreoffice-calc"),
        ".pptx .odp": Maker(_slides, "libreoffice-impress"),
        ".png .jpg .jpeg .bmp .gif": Maker(_picture, "ffmpeg"),
        ".mp4 .mkv .avi .webm .mp3 .wav .ogg .flac": Maker(_media, "ffmpeg"),
    }.items()
    for suffix in suffixes.split()
}


def maker_of(name: str) -> Maker | None:
    return MAKERS.get(PurePath(name).suffix.lower())


def made(name: str, text: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        suffix = PurePath(name).suffix.lower()
        try:
            MAKERS[suffix].make(text, target := Path(folder, f"Sheet1{suffix}"))  # a sheet is named after its source
            return target.read_bytes()
        except (OSError, subprocess.SubprocessError) as fault:
            said = (getattr(fault, "stderr", None) or b"").decode(errors="replace").strip().partition("\n")[0]
            raise RuntimeError(f"{name} could not be made from its text: {said or 'nothing came of it'}") from None


def text_of(path: Path, as_xml: bool) -> str:
    """A line for each paragraph, or the first sheet as CSV."""
    if path.suffix.lower() in (".xlsx", ".ods") and not as_xml:
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, f"copy{path.suffix}")).write_bytes(path.read_bytes())  # the original may be locked
            _office(folder, "--convert-to", f"csv:{_CSV}", copy)
            return copy.with_suffix(".csv").read_text()
    with zipfile.ZipFile(path) as archive:
        names = sorted((name for name in archive.namelist() if name.endswith(".xml")), key=lambda n: (len(n), n))
        if as_xml:
            return "".join(f"{archive.read(name).decode()}\n" for name in names)
        bodies = (name for name in names if name.startswith(("word/document", "ppt/slides/", "content.xml")))
        elements = (each for name in bodies for each in ElementTree.fromstring(archive.read(name)).iter())
        return "".join("".join(each.itertext()) + "\n" for each in elements if each.tag.endswith(("}p", "}h")))


def _written(beside: Path, suffix: str, text: str) -> Path:
    (path := beside.with_suffix(f".{suffix}")).write_text(text)
    return path


def _converted(source: Path, kind: str, target: Path) -> None:
    _office(target.parent, f"--infilter={kind}", "--convert-to", target.suffix[1:], source)


def _office(folder: str | Path, *arguments: str | Path) -> None:
    """With a profile of its own, or it would hand the work to a window that is open."""
    profile = f"-env:UserInstallation=file://{folder}/profile"
    _run("/usr/bin/soffice", profile, "--headless", *arguments, "--outdir", folder)


def _run(*command: str | Path) -> None:
    variables = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": "/tmp", "XDG_CACHE_HOME": "/tmp/cache"}
    subprocess.run(command, capture_output=True, check=True, timeout=_SECONDS, env=variables, cwd="/")


if __name__ == "__main__":
    sys.stdout.write(text_of(Path(sys.argv[-1]), as_xml="--xml" in sys.argv))
