"""The manual's links, commands, config keys and file names all exist."""

import re
import shlex
from itertools import pairwise

import click
import pytest

from tests.support.environment import REPOSITORY
from touchstone_core.settings import nested_settings
from touchstone_pipeline.cli import touchstone
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.config.recipe import Recipe

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def prose(page):
    return BLOCK.sub("", page.read_text())


def code(page):
    """Each code span, and each line of a shell block."""
    shell = "".join(text for language, text in BLOCK.findall(page.read_text()) if language == "sh")
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
    return [*spans, *shell.replace("\\\n", " ").splitlines()]


def resolves(folder, link):
    name, _, anchor = link.partition("#")
    if not anchor or not (folder / name).is_file():
        return (folder / name).exists()
    headings = re.findall(r"^#+ (.*)", prose(folder / name), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def subcommands(command):
    context = click.Context(command)
    names = command.list_commands(context) if isinstance(command, click.Group) else []
    return {name: command.get_command(context, name) for name in names}


def flags(command):
    return {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}


def unknown_words(line):
    """The commands and flags in a call of `touchstone` that do not exist."""
    call = re.search(r"(?:^ *|with-env |&& |=\S+ )touchstone (.*)", line)
    command, words = touchstone, shlex.split(call[1], comments=True) if call else []
    while words and (inner := subcommands(command)) and not words[0].startswith("-"):
        if words[0] not in inner:
            return words[:1]
        command = inner[words.pop(0)]
    return [word for word in words if word.startswith("--") and word.split("=")[0] not in flags(command)]


def all_flags(command):
    return flags(command).union(*map(all_flags, subcommands(command).values()))


def is_key(section, name):
    return name in getattr(nested_settings(Recipe.model_fields[section].annotation), "model_fields", ())


def test_the_checks_can_fail():
    assert unknown_words("touchstone data fetch --tasks fpb --limit 5  # --no") == ["--limit"]
    assert unknown_words("./with-env touchstone data get") == ["get"]
    assert resolves(REPOSITORY, "README.md#limits")
    assert not resolves(REPOSITORY, "README.md#limit") and not resolves(REPOSITORY, "docs/absent.md")


@each_page
def test_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    links = [page.name + link if link.startswith("#") else link for link in links]
    assert [link for link in links if not resolves(page.parent, link)] == []


def test_the_readme_links_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in prose(PAGES[0])] == []


def test_the_source_names_only_pages_that_exist():
    patterns = (
        "*/touchstone_*/**/*.py",
        "benchmarks/*.py",
        "tests/*/*.py",
        "configs/**/*.yaml",
        "container/*",
    )
    files = [file for pattern in patterns for file in REPOSITORY.glob(pattern)]
    named = {link for file in files for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text())}
    assert named and [link for link in named if not resolves(REPOSITORY, link)] == []


@each_page
def test_commands_and_flags_exist(page):
    assert {line: unknown for line in code(page) if (unknown := unknown_words(line))} == {}
    known = all_flags(touchstone)
    assert [span for span in code(page) if span.startswith("--") and span.split()[0] not in known] == []


@each_page
def test_config_keys_exist(page):
    sections = "|".join(Recipe.model_fields)
    named = re.findall(rf"(?:^|--set '?)((?:{sections})\.\w+)(?![\w/])", "\n".join(code(page)), re.MULTILINE)
    keys = [key for key in named if not re.search(r"\.(yaml|jsonl?|md|py|safetensors)$", key)]
    assert [key for key in keys if not is_key(*key.split("."))] == []


def test_each_answer_changes_the_tutorials_recipe_into_a_valid_one():
    calls = [shlex.split(line) for line in code(REPOSITORY / "docs/how-to.md") if " run recipe.yaml" in line]
    assert calls
    for words in calls:
        overrides = [value for flag, value in pairwise(words) if flag == "--set"]
        load_recipe(str(REPOSITORY / "configs/project/recipe.yaml"), overrides)


@each_page
def test_source_files_exist(page):
    paths = re.findall(r"\b(?:tests|benchmarks|configs|\w+/touchstone_\w+)/[\w/.-]*", "\n".join(code(page)))
    assert [path for path in paths if not (REPOSITORY / path).exists()] == []
