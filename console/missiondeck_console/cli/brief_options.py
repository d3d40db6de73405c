"""The options of a Mission's terms, which `mission create` and `run` share."""

from collections.abc import Callable

import click

_BRIEF_OPTIONS = (
    click.option(
        "--done", multiple=True, help="A criterion of the definition of done. Repeatable."
    ),
    click.option("--title", help="Default: the first line of the objective."),
    click.option(
        "--deadline",
        metavar="TIME",
        help="A duration (2h), or a time with its zone (2030-01-31T17:00:00Z).",
    ),
    click.option(
        "--budget",
        multiple=True,
        metavar="AMOUNT",
        help="'$5', 500k (tokens), 2h or toolCalls=900. Repeatable.",
    ),
    click.option(
        "--permit",
        multiple=True,
        metavar="URI=OPS",
        help="Such as db:orders=read,write. Repeatable.",
    ),
    click.option(
        "--write-approval",
        type=click.Choice(["required", "not_required"]),
        help="Whether work with a write permission needs your execution approval. "
        "Default: required.",
    ),
    click.option(
        "--follow-up", metavar="MISSION", help="The approved Mission that this one follows."
    ),
)


def add_brief_options[Callback: Callable[..., object]](callback: Callback) -> Callback:
    for option in reversed(_BRIEF_OPTIONS):
        callback = option(callback)
    return callback
