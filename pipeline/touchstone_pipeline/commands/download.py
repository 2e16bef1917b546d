import click

from touchstone_pipeline.commands._shared import set_option


@click.command()
@click.argument("config")
@set_option
def command(config: str, overrides: tuple[str, ...]) -> None:
    """Download a recipe's hub datasets, after showing their licences.

    It goes on where it was stopped. `run` and `submit` do the same before they start. The files go into
    HF_ASSETS_CACHE, which compute nodes must share.
    """
    from touchstone_data_prep.hub.download import download_sources
    from touchstone_pipeline.config.files import load_recipe

    sources = load_recipe(config, overrides).sources
    download_sources({None: sources})
    click.echo(f"Hub sources on disk: {sum(source.is_on_hub for source in sources.values())}.")
