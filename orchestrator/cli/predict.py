"""`orchestrate predict`."""

from pathlib import Path

from uqsweep.data.errors import InputError, listed
from uqsweep.data.reading.listing import counted
from uqsweep.orchestrator import api
from uqsweep.orchestrator.export.description import Description
from uqsweep.orchestrator.storage.files import csv_text, write_atomically
from uqsweep.orchestrator.terminal import say


def predict_command(
    model: Path, images: list[Path], out: Path, plugins: list[str], skip_unreadable: bool
) -> None:
    """Write a model's predictions as CSV. Only an earlier file of predictions is replaced."""
    if (
        out.exists()
        and not out.read_bytes().startswith(b"image,prediction,")
        and out.stat().st_size
    ):
        raise InputError(f"{out} holds something other than predictions. Pass another --out.")
    table = api.predict(model, images, plugins=plugins, skip_unreadable=skip_unreadable)
    write_atomically(out, csv_text(table))
    if skipped := table.attrs["skipped"]:
        say("Skipped:" + listed(skipped, 200))
    if set_aside := table.attrs["set_aside"]:
        say(f"Set aside: {counted(set_aside)}.")
    for caveat in Description.read(model).caveats():
        say(caveat)
    say(f"{len(table):,} images, {table['refer'].sum():,} of them to refer: {out}")
