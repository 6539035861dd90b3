"""The card and the three other files that are rewritten with each commit. All of it follows from the log.

The owner's part of the card comes into the log from a folder like dataset_card/.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from pathlib import Path

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import JsonValue

from agentnet_wm.core.citation import CREDITS
from agentnet_wm.core.columns import COLUMNS, Column, card_features, columns_of
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import CONFIGS, HALF_TITLES, HALVES, OUTCOMES, SPLITS, Config, Outcome
from agentnet_wm.core.text import for_markdown, many
from agentnet_wm.formats.files import MAX_FILE_BYTES, BadFile, read_text
from agentnet_wm.formats.layout import is_junk
from agentnet_wm.formats.yaml_text import yaml_mapping
from agentnet_wm.stores.log import Log, Prose, account_of, digest_of, entry_path, summary_of
from agentnet_wm.stores.store import CARD, CARD_SIGN, FRONT_MATTER, HEAD, PROVENANCE, SUMS

_BEGIN = f"{CARD_SIGN}begin. Each append rewrites what follows. Write your own text above this, or below the end. -->"
_BLOCK = re.compile(f"{CARD_SIGN}begin.*?-->(?P<text>.*?){CARD_SIGN}end (?P<seal>\\w*) ?-->", re.DOTALL)
_YAML_KEY = re.compile(r"""^["']?([^\s#:"'][^:\n"']*?)["']? *:.*\n(?:(?:[ \t-].*)?\n)*""", re.MULTILINE)

# Naming a file that never exists makes the stock loader fail with a message that says why.
_NO_ROWS = [{"split": "train", "path": "no-transitions-are-stored-yet.parquet"}]

_GENERATED_KEYS = ("configs", "dataset_info")
_SECTIONS = ("description", "collection", "limits", "licence")
_FILES = {f"{name}.md": name for name in _SECTIONS} | {"license.md": "licence"}
_METADATA = "metadata.yaml"
_LARGEST_METADATA = 100_000
_NO_LICENCE = "The owner has not stated a licence."  # in the prose that a dataset starts with


def generated_files(repo_id: str | None, log: Log, old_card: str | None) -> dict[str, str]:
    check_card(old_card := old_card or "")
    if not log:
        header = _header(old_card, {"configs": [{"config_name": "default", "data_files": _NO_ROWS}]})
        return {CARD: _card(header, _block("No round has been committed yet.") + "\n")}
    keys = _from_the_log(log, card_header(old_card))
    licence = {**card_header(old_card), **keys}.get("license")
    prose = {"prose": _sections(log, licence), "licence": licence}
    return {
        HEAD: log.head_json(),
        SUMS: _checksums(log),
        PROVENANCE: _filled("provenance.md.j2", log, digest_of=digest_of, used=partial(_used, log), **prose),
        CARD: _merged_card(repo_id, log, old_card, keys, prose),
    }


def is_unwritten(card: str | None) -> bool:
    """Whether it is at most the front matter that the site made, with our note that there is no round yet."""
    return not card or CARD_SIGN not in card or card == generated_files(None, Log(), card)[CARD]


def with_keys_of(card: str, other: str) -> str:
    """`card`, in which the keys of the `other` card's front matter win."""
    if not (keys := {key: value for key, value in card_header(other).items() if key not in _GENERATED_KEYS}):
        return card
    return _card(_header(card, keys), card[front.end() :] if (front := FRONT_MATTER.match(card)) else card)


def own_text(card: str) -> str:
    """The card with its generated text taken out, and the markers left where it was."""
    return _BLOCK.sub(lambda _: _block(""), card)


def check_card(card: str | None) -> None:
    """Refuse a card in which the next commit would overwrite what someone wrote."""
    if card is None:
        return
    block = _BLOCK.search(card)
    if not block and CARD_SIGN in card:
        raise Error(f"The dataset's {CARD} has lost one of its two markers. Restore it, or delete the generated text.")
    if block and block["seal"] not in ("", _seal(block["text"])):
        raise Error(
            f"The dataset's {CARD} was edited between its two markers, which each commit rewrites. Move your text "
            "outside them, or into the files of --card. Then delete the markers and all that is between them."
        )
    configs = card_header(card).get("configs")
    for config in configs if isinstance(configs, list) else ():
        if not isinstance(config, dict) or config.get("config_name") not in CONFIGS:
            raise Error(
                f"The dataset's {CARD} has a config that was added by hand, and each commit rewrites them. Remove it."
            )


@lru_cache(maxsize=4)  # a commit looks at the same card several times, and YAML is slow to parse
def card_header(card: str) -> Mapping[str, object]:
    """Without the features, where they are just as we write them."""
    front = FRONT_MATTER.match(card)
    return yaml_mapping(
        front[1].removesuffix(_features_yaml(*COLUMNS.items())) if front else "", f"The top of the dataset's {CARD}"
    )


def _block(text: str) -> str:
    return f"{_BEGIN}\n\n{text}\n{CARD_SIGN}end {_seal(text)} -->"


def _seal(text: str) -> str:
    """Editors change line ends and spacing, and that is no edit."""
    return digest_of("".join(text.split()))[:12]


def _from_the_log(log: Log, held: Mapping[str, object]) -> dict[str, object]:
    """The owner's keys. A value that the log never held was edited by hand, and stays."""
    return {
        key: value
        for key, value in (log.prose.metadata if log.prose else {}).items()
        if key not in held or any(entry.prose and entry.prose.metadata.get(key) == held[key] for entry in log.entries)
    }


def _sections(log: Log, licence: object) -> dict[str, str]:
    sections = log.prose.sections if log.prose else {}
    if not (licence and "licence" in sections):
        return sections
    names = " and ".join(for_markdown(str(name)) for name in (licence if isinstance(licence, list) else [licence]))
    return sections | {"licence": sections["licence"].replace(_NO_LICENCE, f"The licence is {names}.")}


def _header(old_card: str, ours: Mapping[str, object]) -> str:
    """The other keys stay as text: a trip through YAML would drop their comments."""
    old = front[1] if (front := FRONT_MATTER.match(old_card)) else ""
    return _YAML_KEY.sub(lambda entry: "" if entry[1] in (*ours, "dataset_info") else entry[0], old) + _as_yaml(ours)


def _merged_card(
    repo_id: str | None, log: Log, old_card: str, ours: dict[str, object], prose: Mapping[str, object]
) -> str:
    # The stock loader fails on every config if the first one has no files.
    configs = sorted(CONFIGS, key=lambda config: not log.files(config))
    ours["configs"] = [_config(config, log) for config in configs]
    columns = {config: tuple(columns_of(config, log.format)) for config in configs}
    text = _filled(
        "card.md.j2",
        log,
        repo_id=repo_id,
        columns=columns,
        **prose,
        is_half=len(log.outcomes) < len(OUTCOMES),
        half_title=HALF_TITLES.get(half_storing(log.outcomes) or ""),
        other_half=_named(log.prose.other_half) if log.prose and log.prose.other_half else None,
    )
    block, front = _block(text), FRONT_MATTER.match(old_card)
    body, found = _BLOCK.subn(lambda _: block, old_card[front.end() :] if front else old_card, count=1)
    return _card(
        _header(old_card, ours) + _features_yaml(*columns.items()), body if found else f"{body}\n{block}\n".lstrip("\n")
    )


def _named(place: str) -> str:
    """A link to a repository on the Hub, and otherwise only text."""
    if repo := re.fullmatch(r"hf://datasets/([\w.-]+/[\w.-]+)", place, re.ASCII):
        return f"[{for_markdown(repo[1])}](https://huggingface.co/datasets/{repo[1]})"
    return for_markdown(place)


def _card(header: str, body: str) -> str:
    return f"---\n{header}---\n{body}"


def _as_yaml(values: Mapping[str, object]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=200)


@cache  # it is most of the header, and the same in every commit
def _features_yaml(*configs: tuple[Config, tuple[Column, ...]]) -> str:
    features = [{"config_name": config, "features": card_features(columns)} for config, columns in configs]
    return _as_yaml({"dataset_info": features})


def _config(config: Config, log: Log) -> dict[str, object]:
    """Files go by name, as a glob would show uncommitted parts. A split with no files would break every load."""
    paths = {split: [file.path for file in log.files(config) if file.split == split] for split in SPLITS}
    return {
        "config_name": config,
        # The stock loader's cache of a folder goes stale unless the description changes.
        "description": f"{log.revision}, log digest {log.digest}",
        "data_files": [{"split": split, "path": names} for split, names in paths.items() if names]
        or [dict(_NO_ROWS[0])],
    }


def _checksums(log: Log) -> str:
    sums = {file.path: file.sha256 for entry in log.entries for file in entry.files}
    sums |= {entry_path(number): digest_of(text) for number, text in enumerate(log.texts, 1)}
    return "".join(f"{sums[path]}  {path}\n" for path in sorted(sums))


def _used(log: Log, field: str) -> list[tuple[str | None, int, list[str]]]:
    """Each value of a walk's field, the commonest first, with how many walks have it and in which rounds."""
    rounds = defaultdict(list)
    for entry in log.rounds:
        for walk in entry.walks:
            rounds[getattr(walk, field)].append(entry.name)
    return sorted(
        ((value, len(names), list(dict.fromkeys(names))) for value, names in rounds.items()), key=lambda row: -row[1]
    )


def _filled(template: str, log: Log, **values: object) -> str:
    return (
        _templates().get_template(template).render(log=log, summary=summary_of(log), account=account_of(log), **values)
    )


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("agentnet_wm.publishing"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["text"] = for_markdown
    templates.globals.update(many=many, escape=for_markdown, credits=CREDITS)
    return templates


def default_prose() -> Prose:
    """The project's dataset_card/: inside the package when built, beside it in a checkout."""
    here = Path(__file__).parent
    return read_prose(next(filter(Path.is_dir, (here / "dataset_card", here.parents[1] / "dataset_card"))))


def read_prose(folder: Path, half: str | None = None) -> Prose:
    """What the folder's own folder for that `half` has takes the place of the rest."""
    files = f"{', '.join(f'{name}.md' for name in _SECTIONS)} and {_METADATA}"
    expected = f"Expected any of {files}, and folders of those for {' and '.join(HALVES)}."
    if not folder.is_dir():
        raise Error(f"{folder} is not a folder of card prose. {expected}")
    sections, metadata, own = {}, {}, {}
    for path in sorted(folder.iterdir()):
        name = path.name.lower()
        if name in _FILES:
            sections[_FILES[name]] = _text(path)
        elif name == _METADATA:
            metadata = _metadata(path)
        elif name in HALVES and path.is_dir():
            own[name] = read_prose(path)
        elif not is_junk(name):
            raise Error(f"{path} has no place in the card. {expected}")
    return overlaid(Prose.model_validate({"sections": sections, "metadata": metadata}), own.get(half or ""))


def half_storing(outcomes: tuple[Outcome, ...] | None) -> str | None:
    return next((half for half, stored in HALVES.items() if stored == outcomes), None)


def overlaid(base: Prose, given: Prose | None) -> Prose:
    """What `given` leaves out stays as it was."""
    if given is None:
        return base
    sections, metadata = base.sections | given.sections, base.metadata | given.metadata
    return Prose(sections=sections, metadata=metadata, other_half=given.other_half or base.other_half)


def _metadata(path: Path) -> dict[str, JsonValue]:
    metadata = yaml_mapping(_text(path, _LARGEST_METADATA), path)
    if taken := [key for key in _GENERATED_KEYS if key in metadata]:
        raise Error(f"{path} sets {taken[0]}, which is generated. Remove it.")
    return metadata


def _text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    try:
        text = read_text(path, limit).replace("\r\n", "\n").strip()
    except BadFile as fault:
        raise Error(f"{path} {fault}") from None
    if CARD_SIGN in text:
        raise Error(f"{path} holds one of the card's own markers ({CARD_SIGN}). Remove it.")
    return text
