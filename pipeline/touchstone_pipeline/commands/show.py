import click


@click.command()
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """Print a built-in recipe, cluster profile or study. Without NAME, list them."""
    from typing import get_args

    from touchstone_core.errors import UserError, did_you_mean
    from touchstone_pipeline.config.files import ConfigKind, built_in
    from touchstone_pipeline.packaged import CONFIGS

    kinds = {each: kind for kind in get_args(ConfigKind) for each in built_in(kind)}
    if name is None:
        click.echo("\n".join(f"{kind}: {', '.join(built_in(kind))}" for kind in get_args(ConfigKind)))
    elif name in kinds:
        click.echo((CONFIGS / kinds[name] / f"{name}.yaml").read_text(encoding="utf-8"), nl=False)
    else:
        raise UserError(f"No built-in config is named '{name}'. {did_you_mean(name, list(kinds))}")
