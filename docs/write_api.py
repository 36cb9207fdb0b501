"""Generates api.md from the signatures and docstrings of the public names. `make docs` runs it."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from textwrap import indent
from types import ModuleType
from typing import Any, NamedTuple

PAGE_PATH = Path(__file__).with_name("api.md")
PUBLIC_SUBMODULES = [
    "editing",
    "condensing",
    "trees",
    "search",
    "datasets",
    "evaluation",
    "dask",
    "baselines",
]
PAGE_HEADER = """\
# API

<!-- Written by `make docs` from the docstrings. Edit those instead. -->

This page lists every public name. `help(name)` also shows an example.
[Choosing a method](choosing.md) links to the guides.

Estimators also have scikit-learn's `get_params` and `set_params`. Once fitted, they have
`n_features_in_`, and `feature_names_in_` if `X` was a frame. Classifiers have `score`.
`random_state` works as in scikit-learn, and `n_jobs` [almost does](rules.md#threads).
"""
# A constant has no docstring, so its description is here.
CONSTANT_DESCRIPTIONS = {
    "SIMD_LEVEL": "The [instruction set](rules.md#environment) in use.",
    "__version__": "The version, as a string.",
    "ALGORITHMS": "The valid values of `algorithm`.",
    "METRICS": "The valid values of `metric`.",
}
# Every reducer has these methods, so they are listed under its module and not under each class.
REDUCER_METHODS = "fit", "fit_resample"
# Instances of these classes are only returned, so their constructors are not shown.
RETURN_ONLY_CLASSES = "Model", "Comparison"
# The numpydoc sections that describe a call, in the order in which they are rendered.
CALL_SECTIONS = "Parameters", "Returns", "Yields", "Raises", "Warns"

# For each method docstring that the page has shown in full, the heading under which it did.
type HeadingByDocstring = dict[str, str]


class PublicName(NamedTuple):
    module: ModuleType
    name: str
    value: Any


class Entry(NamedTuple):
    """One item of a numpydoc section: `names : type_text`, and an indented description."""

    names: str
    type_text: str
    description: str


def import_public_modules() -> list[ModuleType]:
    return [import_module("ppcrs"), *(import_module(f"ppcrs.{name}") for name in PUBLIC_SUBMODULES)]


def iter_public_names() -> Iterator[PublicName]:
    """Yield each public object once, under its shortest import path."""
    seen_ids: set[int] = set()
    for module in import_public_modules():
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            if id(value) not in seen_ids and not inspect.ismodule(value):
                seen_ids.add(id(value))
                yield PublicName(module, name, value)


def parse_sections(value: Any) -> dict[str, str]:
    """Split the numpydoc docstring of `value` by heading. The key of the introduction is ""."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(value) or "", flags=re.MULTILINE)
    return dict(zip(["", *parts[1::2]], parts[::2], strict=True))


def parse_entries(section: str) -> list[Entry]:
    matches = re.findall(r"^(\S.*?)(?: : (.*))?$((?:\n+ +.*)*)", section, re.MULTILINE)
    return list(map(Entry._make, matches))


def get_public_members(cls: type) -> dict[str, Any]:
    """Return the public methods and properties of `cls` that ppcrs defines, by name.

    This excludes the `set_*_request` methods that scikit-learn adds to each class.
    """
    bases = [base for base in reversed(cls.__mro__) if base.__module__.startswith("ppcrs")]
    names = {name for base in bases for name in vars(base) if not name.startswith(("_", "set_"))}
    return {
        name: getattr(cls, name)
        for name in sorted(names)
        if hasattr(inspect.getattr_static(cls, name), "__get__")
    }


def is_reducer(value: Any) -> bool:
    return hasattr(value, "fit_resample")


def convert_to_markdown(text: str) -> str:
    """Join the lines of the reStructuredText `text`, and turn its roles and literals into code."""
    return re.sub(r":\w+:(?=`)", "", " ".join(text.split())).replace("``", "`")


def format_link(heading: str) -> str:
    """Return a link to the heading of a module or a name, with the anchor that GitHub gives it."""
    return f"[`{heading}`](#{heading.lower().replace('.', '')})"


def format_signature(name: str, function: Any) -> str:
    """Return `name` with the parameters of `function`, without `self` or annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}".replace("'", '"')


def format_entry(entry: Entry) -> str:
    """Format `entry` as a list item. Its default is omitted, because the signature shows it."""
    type_text = re.sub(r"(^|, )(default=.*|optional)$", "", entry.type_text)
    # An unnamed return value has its type in place of a name, and a shape's commas do not split it.
    term = ", ".join(f"`{name}`" for name in re.split(r", (?![^({]*[)}])", entry.names))
    term += f" ({type_text})" if type_text else ""
    item = f"- {term}: {entry.description}" if entry.description else f"- {term}"
    return "\n  - ".join(map(convert_to_markdown, re.split(r"\n +- ", item)))


def format_section(sections: dict[str, str], heading: str) -> list[str]:
    """Return a list item for each entry of the section `heading`, which may be absent."""
    return list(map(format_entry, parse_entries(sections.get(heading, ""))))


def format_paragraphs(text: str) -> Iterator[str]:
    """Yield each paragraph of `text` as Markdown. One that holds entries becomes a list."""
    for paragraph in text.strip().split("\n\n"):
        if re.match(r"\w+ : ", paragraph):
            yield "\n".join(map(format_entry, parse_entries(paragraph)))
        else:
            yield convert_to_markdown(paragraph)


def format_method(name: str, method: Any, heading: str, documented: HeadingByDocstring) -> str:
    """Format `method` as a list item under `heading`, with its sections as nested lists.

    A docstring that several classes share is shown in full only once, which `documented` records.
    Each later occurrence has the summary and a link to the first.
    """
    sections = parse_sections(method)
    summary, *details = format_paragraphs(sections[""])
    item = f"- `{format_signature(name, method)}`: {summary}"
    nested_lists = [
        "\n".join([f"- {section}:", *(indent(entry, "  ") for entry in entries)])
        for section in CALL_SECTIONS
        if (entries := format_section(sections, section))
    ]
    first_heading = documented.setdefault(inspect.getdoc(method) or "", heading)
    if first_heading != heading and (details or nested_lists):
        return f"{item} See {format_link(first_heading)}."
    return "\n".join([item, *(indent(block, "  ") for block in (*details, *nested_lists))])


def describe_name(name: str, value: Any, documented: HeadingByDocstring) -> Iterator[str]:
    """Yield the Markdown blocks of the public class, function or constant `value`."""
    yield f"### `{name}`"
    if not callable(value):
        yield CONSTANT_DESCRIPTIONS[name]
        return
    sections = parse_sections(value)
    if value.__name__ not in RETURN_ONLY_CLASSES:
        yield f"`{format_signature(name, value)}`"
    yield from format_paragraphs(sections[""])
    items_by_heading = {heading: format_section(sections, heading) for heading in CALL_SECTIONS}
    attributes = items_by_heading["Attributes"] = format_section(sections, "Attributes")
    methods = items_by_heading["Methods"] = list[str]()
    for member_name, member in get_public_members(value).items() if inspect.isclass(value) else ():
        if callable(member):
            if not (is_reducer(value) and member_name in REDUCER_METHODS):
                methods.append(format_method(member_name, member, name, documented))
        elif not any(item.startswith(f"- `{member_name}`") for item in attributes):
            summary = next(format_paragraphs(parse_sections(member)[""]))
            attributes.append(format_entry(Entry(member_name, "", summary)))
    for heading, items in items_by_heading.items():
        if items:
            yield from (f"{heading}:", "\n".join(items))


def describe_module(
    module: ModuleType, values_by_name: dict[str, Any], documented: HeadingByDocstring
) -> Iterator[str]:
    """Yield the Markdown blocks of `module`, and of the public names that are listed under it."""
    yield f"## `{module.__name__}`"
    yield from format_paragraphs(parse_sections(module)[""])
    if reducer := next(filter(is_reducer, values_by_name.values()), None):
        yield "Methods of every class:"
        yield "\n".join(
            format_method(name, getattr(reducer, name), module.__name__, documented)
            for name in REDUCER_METHODS
        )
    for name, value in values_by_name.items():
        yield from describe_name(name, value, documented)


def render_page() -> str:
    """Return the contents of api.md."""
    public_names = list(iter_public_names())
    index_rows, blocks = ["| Module | Names |", "| --- | --- |"], list[str]()
    documented: HeadingByDocstring = {}
    for module in import_public_modules():
        values_by_name = {item.name: item.value for item in public_names if item.module is module}
        names_text = ", ".join(f"`{name}`" for name in values_by_name)
        index_rows.append(f"| {format_link(module.__name__)} | {names_text} |")
        blocks += describe_module(module, values_by_name, documented)
    return "\n\n".join([PAGE_HEADER.strip(), "\n".join(index_rows), *blocks]) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
