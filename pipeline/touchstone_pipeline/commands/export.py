"""`touchstone export`."""

from pathlib import Path

import click

from touchstone_pipeline.commands._shared import EXISTING_FOLDER, PATH, json_option, print_json


@click.command()
@click.argument("checkpoint", type=EXISTING_FOLDER)
@click.option("--out", type=PATH, required=True, help="The folder for the model.")
@json_option
def command(checkpoint: Path, out: Path, as_json: bool) -> None:
    """Export a pretraining checkpoint as a Hugging Face model.

    The model is kept only if transformers gives the logits that the trained model gave. Given a model
    that an earlier release stored, it writes a copy that also loads in transformers 4.57.
    """
    from touchstone_core.progress import printable
    from touchstone_pipeline.checkpoint_eval.model_copies import portable_copy
    from touchstone_pretrain.convert.export import export_checkpoint

    if (checkpoint / "config.json").is_file():
        portable_copy(checkpoint, out)
        if as_json:
            print_json({"model": str(out)})
        else:
            click.echo(printable(f"Copied the model to {out}."))
        return
    result = export_checkpoint(checkpoint, out)
    if as_json:
        print_json(result)
    else:
        click.echo(
            printable(f"Exported step {result['step']:,} to {out} (logit error {result['logit_error']:.1e}).")
        )
